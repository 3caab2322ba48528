"""SimpleITK and MONAI on volumes in RAM. Their labels take the nearest voxel, also where patchfeed's are voted."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import resident
import torch
from peers import Arrays, box_around, data_loader
from scipy.interpolate import BSpline
from scipy.spatial.transform import Rotation
from torch.nn.functional import interpolate
from torch.utils.data import Dataset
from workloads import ELASTIC_MAGNITUDE, ELASTIC_SPACING, PEERS, ROTATION_DEGREES, SCALES, Request, Workload

Random = np.random.Generator
# Of a rotation, and of a change of scale, in the nnunet preset.
PRESET_CHANCE = 0.2


class Samples(Dataset[Arrays]):
    """Draws a subject and a centre, and leaves the rest to `make`."""

    def __init__(self, workload: Workload, request: Request) -> None:
        self.workload, self.seed = workload, request.seed
        self.volumes = resident.load(request.folder / PEERS[request.loader].files)
        self.size = workload.fields["image"]["size"]
        self.preset = workload.augment == ["nnunet"]
        self.spacing = np.array(workload.spacing or [1.0] * 3)

    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index: int) -> Arrays:
        random, subject = np.random.default_rng([self.seed, index]), index % len(self.volumes)
        volume = self.volumes[subject]
        half = np.ceil(np.multiply(self.size, self.spacing / volume.spacing / 2)).astype(int)
        center = random.integers(half, volume.image.shape - half + 1)
        if random.random() < self.workload.foreground:
            center = random.choice(volume.foreground).clip(half, volume.image.shape - half)
        rotated, scaled = random.random(2) < (PRESET_CHANCE if self.preset else 1)
        image, label = self.make(subject, center, rotated, scaled, random)
        return {"image": image, "label": label.to(torch.int16) if self.preset else label}

    def make(self, subject: int, center: Any, rotated: bool, scaled: bool, random: Random) -> tuple[Any, Any]:
        """The image and the label, as tensors with a channel axis."""
        raise NotImplementedError

    def crop(self, subject: int, center: Any, size: list[int]) -> list[torch.Tensor]:
        """Views."""
        volume, half = self.volumes[subject], np.floor_divide(size, 2)
        box = box_around(center.clip(half, volume.image.shape - half), size)
        return [torch.from_numpy(values[box][None]) for values in [volume.image, volume.label]]


def preset_intensities(image: torch.Tensor, random: Random, blur: Callable[[torch.Tensor, float], Any]) -> torch.Tensor:
    """The nnunet preset's steps, with its probabilities. `image` may be a view, and is left as it is."""

    def gamma(values: torch.Tensor) -> torch.Tensor:
        (low, high), mean, std = values.aminmax(), values.mean(), values.std()
        values = (values - low).div_(high - low + 1e-7).pow_(random.uniform(0.7, 1.5))
        return values.sub_(values.mean()).mul_(std / (values.std() + 1e-7)).add_(mean)

    if random.random() < 0.1:
        image = torch.randn(image.shape).mul_(random.uniform(0, 0.1)).add_(image)
    if random.random() < 0.2 * 0.5:
        image = blur(image, random.uniform(0.5, 1))
    if random.random() < 0.15:
        image = image * random.uniform(0.75, 1.25)
    if random.random() < 0.15:
        mean = image.mean()
        image = (image - mean).mul_(random.uniform(0.75, 1.25)).add_(mean).clamp_(*image.aminmax())
    if random.random() < 0.25 * 0.5:
        small = interpolate(image[None], scale_factor=random.uniform(0.5, 1), mode="nearest-exact")
        image = interpolate(small, image.shape[1:], mode="trilinear")[0]
    if random.random() < 0.1:
        image = gamma(-image).neg_()
    return gamma(image) if random.random() < 0.3 else image


def elastic_field(side: int, random: Random, matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """How far each voxel lies from its source, under a cubic B-spline and then an affine map.

    The spline reproduces a linear map exactly, so the map is applied to its control points alone. Evaluating it axis by
    axis is several times as fast as ITK's BSplineTransform.
    """
    cells = math.ceil(side / ELASTIC_SPACING)
    basis = BSpline.design_matrix(np.arange(side) / ELASTIC_SPACING, np.arange(-3, cells + 4), 3).toarray()
    grid = np.moveaxis(np.indices([cells + 3] * 3)[::-1] - 1, 0, -1) * ELASTIC_SPACING
    field = (grid + random.uniform(-ELASTIC_MAGNITUDE, ELASTIC_MAGNITUDE, grid.shape)) @ matrix.T + offset - grid
    # From x to z, so that the largest product is the last, and needs no transposing.
    field = basis @ field
    field = basis @ field.reshape(cells + 3, cells + 3, -1)
    return np.asarray(basis @ field.reshape(cells + 3, -1)).reshape(side, side, side, 3)


def simpleitk(workload: Workload, request: Request) -> Iterable[object]:
    """One resample from the whole volume, or a mere crop where that gives the same."""
    import SimpleITK as sitk

    if request.setting:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    elastic = "elastic" in workload.augment[-1]
    cubic = workload.fields["image"].get("interpolation") == "cubic"
    # The resampler takes the spline's coefficients, where sitkBSpline would compute them again for each sample.
    interpolators = [sitk.sitkBSplineResamplerOrder3 if cubic else sitk.sitkLinear, sitk.sitkNearestNeighbor]

    def to_image(values: np.ndarray, spacing: np.ndarray) -> Any:
        image = sitk.GetImageFromArray(values)
        image.SetSpacing(spacing[::-1].tolist())
        return image

    def to_tensor(image: Any) -> torch.Tensor:
        return torch.from_numpy(sitk.GetArrayFromImage(image))[None]

    def blur(values: torch.Tensor, sigma: float) -> torch.Tensor:
        return to_tensor(sitk.DiscreteGaussian(sitk.GetImageFromArray(values[0].numpy()), sigma**2))

    class Resampled(Samples):
        def resample(self, subject: int, center: Any, matrix: np.ndarray, random: Random) -> list[torch.Tensor]:
            # ITK's axes are x, y and z.
            spacing = self.spacing[::-1]
            middle = (np.array(self.size) - 1) / 2 * spacing
            offset = (center * self.volumes[subject].spacing)[::-1] - matrix @ middle
            if elastic:
                field = elastic_field(self.size[0], random, matrix, offset)
                shifts = sitk.GetImageFromArray(field, isVector=True)
                results = [sitk.Warp(image, shifts, way, self.size) for image, way in pairs[subject]]
            else:
                transform = sitk.AffineTransform(matrix.ravel().tolist(), offset.tolist())
                results = [
                    sitk.Resample(image, self.size, transform, way, outputSpacing=spacing.tolist())
                    for image, way in pairs[subject]
                ]
            return list(map(to_tensor, results))

        def make(self, subject: int, center: Any, rotated: bool, scaled: bool, random: Random) -> tuple[Any, Any]:
            if rotated or scaled or (self.volumes[subject].spacing != self.spacing).any():
                angles = random.uniform(-ROTATION_DEGREES, ROTATION_DEGREES, 3) * rotated
                matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
                image, label = self.resample(subject, center, matrix * random.uniform(*SCALES) ** scaled, random)
            else:
                image, label = self.crop(subject, center, self.size)
            if not self.preset:
                return image, label
            image, axes = preset_intensities(image, random, blur), [a for a in [1, 2, 3] if random.random() < 0.5]
            return (image.flip(axes), label.flip(axes)) if axes else (image, label)

    samples = Resampled(workload, request)
    pairs = [
        [(to_image(values, volume.spacing), way) for values, way in zip(volume[:2], interpolators, strict=True)]
        for volume in samples.volumes
    ]
    return data_loader(samples, workload, request)


def monai(workload: Workload, request: Request) -> Iterable[object]:
    """The volumes are what its CacheDataset would hold. Only samples that are rotated or scaled get resampled."""
    from monai import data, transforms

    data.set_track_meta(False)
    keys, size = ["image", "label"], workload.fields["image"]["size"]
    warp = transforms.RandAffined(
        keys,
        size,
        prob=1,
        rotate_range=[math.radians(ROTATION_DEGREES)] * 3,
        scale_range=[(SCALES[0] - 1, SCALES[1] - 1)] * 3,
        mode=["bilinear", "nearest"],
        padding_mode="zeros",
        cache_grid=True,
    )
    preset = transforms.Compose(
        [
            transforms.RandGaussianNoised("image", 0.1),
            transforms.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.2 * 0.5),
            transforms.RandScaleIntensityd("image", 0.25, 0.15),
            transforms.RandScaleIntensityFixedMeand("image", 0.25, preserve_range=True, prob=0.15),
            transforms.RandSimulateLowResolutiond("image", 0.25 * 0.5),
            transforms.RandAdjustContrastd("image", 0.1, (0.7, 1.5), invert_image=True, retain_stats=True),
            transforms.RandAdjustContrastd("image", 0.3, (0.7, 1.5), retain_stats=True),
        ]
    )

    class Transformed(Samples):
        def make(self, subject: int, center: Any, rotated: bool, scaled: bool, random: Random) -> tuple[Any, Any]:
            # A margin, so that most corners hold real data.
            margin = [side * 3 // 2 for side in size] if rotated or scaled else size
            pair = dict(zip(keys, self.crop(subject, center, margin), strict=True))
            if rotated or scaled:
                pair = warp.set_random_state(int(random.integers(2**32)))(pair)
            if self.preset:
                pair = preset.set_random_state(int(random.integers(2**32)))(pair)
                if axes := [axis for axis in range(3) if random.random() < 0.5]:
                    pair = transforms.Flipd(keys, axes)(pair)
            return pair["image"].as_subclass(torch.Tensor), pair["label"].as_subclass(torch.Tensor).byte()

    return data_loader(Transformed(workload, request), workload, request)
