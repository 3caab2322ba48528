"""Each cloud's ways in, against mocks. botocore and `cryptography` check the signatures."""

import base64
import datetime
import hmac
import json
import time
import urllib.parse

import numpy as np
import patchfeed
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from buckets import Server, answer_file
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from programs import run
from remote.test_faults import refusal
from remote.test_streams import VOLUME, assert_same_stream, spec_for, write_array

SMALL = VOLUME[:16, :32, :40]


def is_signed_for_s3(exchange, keys, region):
    given = exchange.headers.get("Authorization", "")
    if "SignedHeaders=" not in given or exchange.headers["X-Amz-Security-Token"] != keys.token:
        return False
    names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
    url = f"http://{exchange.headers['Host']}{exchange.target}"
    request = AWSRequest(exchange.method, url, {name: exchange.headers[name] for name in names})
    request.context["timestamp"] = exchange.headers["X-Amz-Date"]
    signer = S3SigV4Auth(keys, "s3", region)
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return f"Credential={keys.access_key}/" in given and given.endswith(signature)


class Aws(Server):
    """S3 with the bucket b, STS, a container's endpoint and an instance's."""

    def __init__(self, folder):
        super().__init__(self.serve)
        self.folder, self.region, self.life, self.issued = folder, "us-east-1", 3600, 0
        self.keys = Credentials("key", "hush")

    def issue(self):
        self.issued += 1
        self.keys = Credentials(f"key{self.issued}", "hush", f"hush-token{self.issued}")
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=self.life)
        names = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
        return dict(zip(names, (*self.keys.get_frozen_credentials()[:3], expiry.isoformat()), strict=True))

    def serve(self, exchange):
        form = dict(urllib.parse.parse_qsl(exchange.body.decode()))
        is_caller = "Credential=key/" in exchange.headers.get("Authorization", "")
        if form.get("RoleArn") == "role" and (form.get("WebIdentityToken") == "hush-jwt" or is_caller):
            return 200, {}, ("<R>" + "".join(f"<{k}>{v}</{k}>" for k, v in self.issue().items()) + "</R>").encode()
        if exchange.path == "/latest/api/token" and exchange.method == "PUT":
            return 200, {}, b"hush-jwt"
        if "hush-jwt" in (exchange.headers["Authorization"], exchange.headers["X-aws-ec2-metadata-token"]):
            text = json.dumps(self.issue()).replace("SessionToken", "Token") if exchange.path[-1] != "/" else "role"
            return 200, {}, text.encode()
        if exchange.headers["Authorization"] and f"/{self.region}/" not in exchange.headers["Authorization"]:
            return 301, {"x-amz-bucket-region": self.region}, b""
        if is_signed_for_s3(exchange, self.keys, self.region):
            return answer_file(self.folder / exchange.path.removeprefix("/b/"), exchange)
        code = "ExpiredToken" if exchange.headers["X-Amz-Security-Token"] else "AccessDenied"
        return 403, {}, f"<Error><Code>{code}</Code><Message>{exchange.headers}</Message></Error>".encode()


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def aws(tmp_path, setenv):
    write_array(tmp_path, "a é.npy")
    (tmp_path / "jwt").write_text("hush-jwt\n")
    with Aws(tmp_path) as server:
        setenv(AWS_ENDPOINT_URL=server.url, AWS_EC2_METADATA_SERVICE_ENDPOINT=server.url)
        setenv(AWS_EC2_METADATA_DISABLED="false", AWS_CONFIG_FILE=tmp_path / "config")
        yield server


def assert_readable(url):
    np.testing.assert_array_equal(patchfeed.open(url)[20], VOLUME[20])


PROFILES = {
    "keys": "aws_access_key_id = key\naws_secret_access_key = hush",
    "process": """credential_process = echo '{"Version": 1, "AccessKeyId": "key", "SecretAccessKey": "hush"}'""",
    "role": "role_arn = role\nsource_profile = keys",
    "web": "role_arn = role\nweb_identity_token_file = FOLDER/jwt",
}


@pytest.mark.parametrize("profile", PROFILES)
def test_aws_profiles(aws, setenv, profile):
    text = "".join(f"# a remark\n[profile {name}]\ns3 =\n  x = y\n{body}\n" for name, body in PROFILES.items())
    (aws.folder / "config").write_text(text.replace("FOLDER", str(aws.folder)))
    setenv(AWS_PROFILE=profile)
    assert_readable("s3://b/a é.npy")


def test_aws_variables_and_a_bucket_in_another_region(aws, setenv):
    aws.region = "eu-west-1"
    setenv(AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="hush-wrong")
    message = refusal("s3://b/a é.npy")
    assert "AWS_ACCESS_KEY_ID" in message and "hush" not in message and "Signature" not in message
    setenv(AWS_SECRET_ACCESS_KEY="hush")
    assert_readable("s3://b/a é.npy")


def test_a_web_identity_is_renewed_before_it_expires(aws, setenv):
    setenv(AWS_ROLE_ARN="role", AWS_WEB_IDENTITY_TOKEN_FILE=aws.folder / "jwt")
    aws.life = 2
    array = patchfeed.open("s3://b/a é.npy")
    time.sleep(1.1)
    np.testing.assert_array_equal(array[20], VOLUME[20])
    assert aws.issued >= 2 and 403 not in [each.status for each in aws.log]


def test_a_containers_credentials_are_renewed_when_refused(aws, setenv):
    setenv(
        AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{aws.url}/keys", AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=aws.folder / "jwt"
    )
    array = patchfeed.open("s3://b/a é.npy")
    aws.issue()
    np.testing.assert_array_equal(array[20], VOLUME[20])


def test_the_instances_identity_is_used_only_on_request(aws, setenv, tmp_path):
    assert "PATCHFEED_INSTANCE_METADATA=1" in refusal("s3://b/a é.npy")
    assert "--instance-metadata" in run("bench", spec_for(tmp_path, "s3://b/a é.npy"), status=1).stderr
    assert not [each for each in aws.log if "latest" in each.path]
    setenv(PATCHFEED_INSTANCE_METADATA=1)
    assert_same_stream(tmp_path, tmp_path / "a é.npy", "s3://b/a é.npy")


def test_a_listing_goes_on_over_pages(tmp_path, aws, setenv):
    names = ["s/a b.npy", "s/c+d.npy", "s/e.npy"]
    for name in names:
        write_array(tmp_path, name, SMALL)

    def answer(exchange):
        if "list-type" not in exchange.query or not is_signed_for_s3(exchange, aws.keys, aws.region):
            return aws.serve(exchange)
        page = len(exchange.query.get("continuation-token", ""))
        more = f"<NextContinuationToken>{'/' * (page + 1)}</NextContinuationToken>" if page < 2 else ""
        key = f"<Contents><Key>{urllib.parse.quote_plus(names[page])}</Key></Contents>"
        return 200, {}, f"<ListBucketResult>{key}{more}<EncodingType>url</EncodingType></ListBucketResult>".encode()

    aws.answer = answer
    setenv(AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="hush")
    assert json.loads(run("plan", spec_for(tmp_path, "s3://b/s/{id}.npy"), "--json").stdout)["subjects"] == 3


def page_of(folder, prefix, token):
    """One name, and the token of the next page."""
    names = sorted(f"{prefix}{path.name}" for path in (folder / prefix).glob("*"))
    page = int(token or 0)
    return names[page : page + 1], str(page + 1) if page + 1 < len(names) else ""


@pytest.mark.parametrize("way", ["service_account", "authorized_user", "token", "instance"])
def test_gcs(tmp_path, setenv, way):
    for number in range(2):
        write_array(tmp_path, f"s/{number}.npy", SMALL + number)
    key = rsa.generate_private_key(65537, 2048)

    def answer(exchange):
        form = dict(urllib.parse.parse_qsl(exchange.body.decode()))
        if "assertion" in form:
            signed, signature = form["assertion"].rsplit(".", 1)
            decoded = [base64.urlsafe_b64decode(part + "==") for part in (signature, signed.split(".")[1])]
            key.public_key().verify(decoded[0], signed.encode(), padding.PKCS1v15(), hashes.SHA256())
            assert json.loads(decoded[1])["iss"] == "me@example"
        if "assertion" in form or form.get("refresh_token") == "hush" or exchange.headers["Metadata-Flavor"]:
            return 200, {}, b'{"access_token": "hush-token", "expires_in": 3600}'
        if exchange.headers["Authorization"] != "Bearer hush-token":
            return 401, {}, b""
        if exchange.path != "/storage/v1/b/b/o":
            return answer_file(tmp_path / exchange.path.removeprefix("/b/"), exchange)
        names, token = page_of(tmp_path, exchange.query["prefix"], exchange.query.get("pageToken"))
        return 200, {}, json.dumps({"items": [{"name": name} for name in names], "nextPageToken": token}).encode()

    with Server(answer) as server:
        setenv(STORAGE_EMULATOR_HOST=server.url, GCE_METADATA_HOST=server.url.removeprefix("http://"))
        assert "GOOGLE_APPLICATION_CREDENTIALS" in refusal("gs://b/s/0.npy")
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": way, "token_uri": f"{server.url}/token", "client_email": "me@example"}
        (tmp_path / "key.json").write_text(
            json.dumps({**account, "private_key": pem.decode(), "refresh_token": "hush"})
        )
        others = {"token": {"GOOGLE_OAUTH_ACCESS_TOKEN": "hush-token"}, "instance": {"PATCHFEED_INSTANCE_METADATA": 1}}
        setenv(**others.get(way, {"GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "key.json"}))
        assert_same_stream(tmp_path, tmp_path / "s/{id}.npy", "gs://b/s/{id}.npy")


def azure_signature(exchange, account, key):
    """By Azure's own library."""
    from azure.core.pipeline import PipelineContext, PipelineRequest
    from azure.core.rest import HttpRequest
    from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy

    headers = {name: value for name, value in exchange.headers.items() if name.lower() != "authorization"}
    request = HttpRequest(exchange.method, f"http://127.0.0.1{exchange.target}", headers=headers)
    SharedKeyCredentialPolicy(account, key).on_request(PipelineRequest(request, PipelineContext(None)))
    return request.headers["Authorization"]


@pytest.mark.parametrize("way", ["key", "connection string", "sas", "sas in the url", "instance"])
def test_azure(tmp_path, setenv, way):
    for number in range(2):
        write_array(tmp_path, f"s/{number} é.npy", SMALL + number)
    key = base64.b64encode(b"hush" * 4).decode()

    def answer(exchange):
        if exchange.headers["Metadata"]:
            return 200, {}, b'{"access_token": "hush-token", "expires_in": "3600"}'
        given = exchange.headers.get("Authorization", "")
        is_signed = hmac.compare_digest(given, azure_signature(exchange, "me", key))
        if not (is_signed or given == "Bearer hush-token" or exchange.query.get("sig") == "hush+"):
            return 403, {"x-ms-error-code": "AuthenticationFailed"}, b""
        if exchange.query.get("comp") != "list":
            return answer_file(tmp_path / exchange.path.removeprefix("/me/c/"), exchange)
        names, token = page_of(tmp_path, exchange.query["prefix"], exchange.query.get("marker"))
        blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in names)
        return (
            200,
            {},
            f"<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{token}</NextMarker></EnumerationResults>".encode(),
        )

    with Server(answer) as server:
        endpoint = f"{server.url}/me"
        setenv(AZURE_STORAGE_SERVICE_ENDPOINT=endpoint, AZURE_POD_IDENTITY_AUTHORITY_HOST=server.url)
        assert "AZURE_STORAGE_SAS_TOKEN" in refusal("az://c/s/0 é.npy")
        ways = {
            "key": {"AZURE_STORAGE_ACCOUNT": "me", "AZURE_STORAGE_KEY": key},
            "connection string": {
                "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=me;AccountKey={key};BlobEndpoint={endpoint}"
            },
            "sas": {"AZURE_STORAGE_SAS_TOKEN": "?sv=1&sig=hush%2B"},
            "instance": {"PATCHFEED_INSTANCE_METADATA": 1},
        }
        setenv(**ways.get(way, {}))
        query = "?sv=1&sig=hush%2B" if way == "sas in the url" else ""
        assert_same_stream(tmp_path, tmp_path / "s/{id}.npy", "az://c/s/{id}.npy" + query)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_gcs_and_azure_can_be_written(tmp_path, setenv, scheme):
    key = base64.b64encode(b"hush" * 4).decode()
    top = tmp_path / "stored"

    def answer(exchange):
        query = exchange.query
        if scheme == "az" and exchange.headers["Authorization"] != azure_signature(exchange, "me", key):
            return 403, {}, b""
        if "prefix" in query:
            names = [str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()]
            names = [name for name in names if name.startswith(query["prefix"])]
            blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in names)
            xml = f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>"
            return 200, {}, (xml if scheme == "az" else json.dumps({"items": [{"name": n} for n in names]})).encode()
        path = top / query.get("name", exchange.path.removeprefix("/storage/v1/b/b/o/").removeprefix("/b/"))
        if exchange.method == "GET":
            return answer_file(path, exchange)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True) if exchange.method == "DELETE" else path.write_bytes(exchange.body)
        return 201, {}, b""

    with Server(answer) as server:
        setenv(STORAGE_EMULATOR_HOST=server.url, AZURE_STORAGE_SERVICE_ENDPOINT=server.url)
        setenv(AZURE_STORAGE_ACCOUNT="me", AZURE_STORAGE_KEY=key)
        run("convert", write_array(tmp_path, "a.npy"), f"{scheme}://b/out.zarr")
        assert_readable(f"{scheme}://b/out.zarr")
    assert_readable(top / "out.zarr")
