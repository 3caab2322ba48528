// examples/pytorch/train.py in C++: the three-scale voxel classifier, with LibTorch on the CPU.
#include <ATen/DLConvertor.h>
#include <patchfeed/loader.h>
#include <torch/nn.h>
#include <torch/optim/adam.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

namespace nn = torch::nn;

constexpr int kClasses = 117;  // the atlas's 116 regions, and its background
constexpr int kReportEvery = 25;

// No copy: the result holds the batch until it dies.
torch::Tensor to_torch(const patchfeed::Tensor& tensor) { return at::fromDLPack(tensor.to_dlpack()); }

class ThreeScaleClassifier : public nn::Module {
 public:
  ThreeScaleClassifier() {
    add_branch("patch25", 1);
    add_branch("patch51", 2);
    add_branch("patch75", 3);
    register_module("head", head_);
  }

  torch::Tensor forward(const patchfeed::Batch& batch) {
    std::vector<torch::Tensor> features;
    for (auto& [name, branch] : branches_) {
      // A patch is [batch, channel, 1, y, x], and the scan's tissue lies around 80.
      features.push_back(branch->forward((to_torch(batch[name]).squeeze(2) - 80) / 40));
    }
    return head_->forward(torch::cat(features, 1));
  }

 private:
  // Each sees its patch at about 25 x 25, so that a wider patch gives more context at a lower resolution.
  void add_branch(const std::string& field, int pool) {
    const nn::Sequential branch(nn::AvgPool2d(pool), nn::Conv2d(nn::Conv2dOptions(1, 8, 5).stride(2)), nn::ReLU(),
                                nn::Conv2d(nn::Conv2dOptions(8, 16, 3).stride(2)), nn::ReLU(), nn::Flatten());
    branches_.emplace_back(field, register_module(field, branch));
  }

  std::vector<std::pair<std::string, nn::Sequential>> branches_;
  nn::Sequential head_{nn::Linear(3 * 16 * 5 * 5, 128), nn::ReLU(), nn::Linear(128, kClasses)};
};

void train(const char* spec_path, int steps) {
  at::manual_seed(0);
  ThreeScaleClassifier model;
  torch::optim::Adam optimizer(model.parameters(), 2e-3);
  patchfeed::Loader loader(patchfeed::Spec::from_file(spec_path), {.memory = "256MiB"});
  int step = 0;
  double recent_loss = 0;
  for (const patchfeed::Batch& batch : loader) {
    const torch::Tensor loss = nn::functional::cross_entropy(model.forward(batch), to_torch(batch["target"]).flatten());
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();

    recent_loss += loss.item<double>();
    if (++step % kReportEvery == 0) {
      std::printf("step %d loss %.3f\n", step, recent_loss / kReportEvery);
      recent_loss = 0;
    }
    if (step >= steps) break;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::fprintf(stderr, "usage: %s examples/reference.yaml [STEPS]\n", argv[0]);
    return 2;
  }
  try {
    train(argv[1], argc == 3 ? std::stoi(argv[2]) : 500);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
