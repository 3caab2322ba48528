#include "store/remote/aws_settings.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <sstream>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "base/url.h"
#include "store/remote/signing.h"
#include "store/remote/xml.h"

namespace patchfeed::remote {
namespace {

std::string at_home(const std::string& path) {
  return path.starts_with("~/") ? environment("HOME") + path.substr(1) : path;
}

void read_sections(const char* variable, const char* by_default, std::map<std::string, Query>& sections) {
  const std::string path = environment(variable);
  std::istringstream lines(contents_of(at_home(path.empty() ? by_default : path)).value_or(""));
  Query* section = nullptr;
  std::string outer;
  for (std::string raw; std::getline(lines, raw);) {
    const std::string line = trimmed(raw);
    const size_t equals = line.find('=');
    if (line.starts_with('[')) {
      const std::string name = trimmed(line.substr(1, line.find(']') - 1));
      section = &sections[name.starts_with("profile ") ? trimmed(name.substr(name.find(' '))) : name];
      outer.clear();
    } else if (section != nullptr && equals != std::string::npos && line[0] != '#' && line[0] != ';') {
      if (raw[0] != ' ' && raw[0] != '\t') outer.clear();
      const std::string key = outer + trimmed(line.substr(0, equals));
      (*section)[key] = trimmed(line.substr(equals + 1));
      if (outer.empty() && (*section)[key].empty()) outer = key + ".";
    }
  }
}

// `answer` has the names that all of AWS's sources use.
Credentials credentials_in(Query answer, const std::string& source) {
  // A source that names no expiry is not asked again.
  constexpr double kNever = 1e12;
  if (answer["AccessKeyId"].empty() || answer["SecretAccessKey"].empty()) {
    fail(ErrorCode::kAccess, "{}: the answer holds no AccessKeyId and SecretAccessKey; check that it works", source);
  }
  return {source, answer["AccessKeyId"], answer["SecretAccessKey"], answer["SessionToken"] + answer["Token"],
          parse_time(answer["Expiration"]).value_or(kNever)};
}

// What it writes to stderr is dropped, since that may hold a secret.
std::string output_of(std::string command, const std::string& source) {
  constexpr int kPatienceMilliseconds = 60'000;
  std::array<int, 2> ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorCode::kResources, "{}: {}; raise ulimit -n", source, errno_text());
  const Descriptor ours(ends[0]);
  pid_t child = 0;
  {
    const Descriptor theirs(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    std::string shell = "/bin/sh";
    std::string flag = "-c";
    const std::array<char*, 4> words{shell.data(), flag.data(), command.data(), nullptr};
    const int failure = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) fail(ErrorCode::kAccess, "{}: cannot run it: {}; check ulimit -u", source, errno_text(failure));
  }
  std::string output;
  ssize_t count = -1;
  for (pollfd ready{ours.get(), POLLIN, 0}; count != 0 && std::ssize(output) < kMiB;) {
    std::array<char, 4096> buffer{};
    if (TEMP_FAILURE_RETRY(poll(&ready, 1, kPatienceMilliseconds)) <= 0) break;
    count = read(ours.get(), buffer.data(), buffer.size());
    if (count > 0) output.append(buffer.data(), count);
  }
  if (count != 0) kill(child, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (status != 0) fail(ErrorCode::kAccess, "{}: it failed or hung; run it by hand to see why", source);
  return output;
}

std::string token_in(const std::string& file) {
  if (const std::optional<std::string> token = contents_of(at_home(file))) return trimmed(*token);
  fail(ErrorCode::kAccess, "{}: cannot read this token for AWS: {}; check the path", file, errno_text());
}

Credentials from_variables() {
  Credentials found{"AWS_ACCESS_KEY_ID", first_variable({"AWS_ACCESS_KEY_ID"}),
                    first_variable({"AWS_SECRET_ACCESS_KEY"}), first_variable({"AWS_SESSION_TOKEN"})};
  if (found.id.empty()) return {};
  if (found.secret.empty()) fail(ErrorCode::kAccess, "AWS_ACCESS_KEY_ID is set alone; set AWS_SECRET_ACCESS_KEY too");
  return found;
}

Credentials from_container(HttpClient& client) {
  const std::string source = "the container's credential endpoint";
  const std::string relative = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  const std::string full = environment("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  if (relative.empty() && full.empty()) return {};
  Request request{.url = relative.empty() ? endpoint_url(full) : "http://169.254.170.2" + relative,
                  .bypasses_proxy = true};
  const std::string file = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token = file.empty() ? first_variable({"AWS_CONTAINER_AUTHORIZATION_TOKEN"}) : token_in(file);
  if (!token.empty()) request.headers["authorization"] = token;
  return credentials_in(members_of(ask_for_credentials(client, source, request)), source);
}

Credentials from_instance(HttpClient& client, bool is_allowed) {
  if (!is_allowed || is_switched_on("AWS_EC2_METADATA_DISABLED")) return {};
  const std::string source = "the instance's metadata";
  const std::string given = environment("AWS_EC2_METADATA_SERVICE_ENDPOINT");
  const std::string top = endpoint_url(given.empty() ? "169.254.169.254" : given, "http://") + "/latest";
  const auto ask = [&](const char* method, const std::string& path, const Headers& headers) {
    return ask_for_credentials(client, source, {method, top + path, headers, {}, "", true});
  };
  const std::string token = trimmed(ask("PUT", "/api/token", {{"x-aws-ec2-metadata-token-ttl-seconds", "60"}}));
  const Headers session{{"x-aws-ec2-metadata-token", token}};
  const std::string roles = "/meta-data/iam/security-credentials/";
  const std::string role = percent_encoded(trimmed(ask("GET", roles, session)), "+=,@");
  return credentials_in(members_of(ask("GET", roles + role, session)), source);
}

}  // namespace

std::string aws_domain(const std::string& region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

AwsSettings::AwsSettings() : profile_(first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"})) {
  read_sections("AWS_CONFIG_FILE", "~/.aws/config", sections_);
  read_sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", sections_);
  if (profile_.empty()) profile_ = "default";
  if (profile_ != "default" && !sections_.contains(profile_)) {
    fail(ErrorCode::kAccess, "AWS_PROFILE: there is no profile '{}' in AWS's config or credentials file; correct it",
         profile_);
  }
}

std::string AwsSettings::value(const std::string& section, const std::string& key) const {
  const auto found = sections_.find(section);
  return found != sections_.end() && found->second.contains(key) ? found->second.at(key) : "";
}

std::string AwsSettings::region() const {
  std::string region = first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (region.empty()) region = value(profile_, "region");
  return region.empty() ? "us-east-1" : region;
}

std::string AwsSettings::endpoint(const std::string& service) const {
  std::string url =
      first_variable({service == "s3" ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"});
  if (url.empty()) url = value("services " + value(profile_, "services"), service + ".endpoint_url");
  if (url.empty()) url = value(profile_, "endpoint_url");
  return url.empty() ? "" : endpoint_url(url);
}

Credentials AwsSettings::find_credentials(HttpClient& client, bool instance_metadata) const {
  if (is_switched_on("AWS_NO_SIGN_REQUEST")) return {};
  Credentials found = from_variables();
  const std::string file = environment("AWS_WEB_IDENTITY_TOKEN_FILE");
  if (found.source.empty() && !file.empty()) {
    found = from_web_identity(client, environment("AWS_ROLE_ARN"), file, environment("AWS_ROLE_SESSION_NAME"));
  }
  if (found.source.empty()) found = from_profile(client, profile_, instance_metadata, 0);
  if (found.source.empty()) found = from_container(client);
  return found.source.empty() ? from_instance(client, instance_metadata) : found;
}

Credentials AwsSettings::from_profile(HttpClient& client, const std::string& name, bool instance_metadata,
                                      int depth) const {
  constexpr int kLongestChain = 8;
  const std::string source = fmt::format("AWS profile '{}'", name);
  const auto own = [&](const char* key) { return value(name, key); };
  Credentials keys{source, own("aws_access_key_id"), own("aws_secret_access_key"), own("aws_session_token")};
  if (const std::string role = own("role_arn"); !role.empty() && (depth == 0 || keys.id.empty())) {
    const std::string file = own("web_identity_token_file");
    if (!file.empty()) return from_web_identity(client, role, file, own("role_session_name"));
    Credentials caller;
    if (!own("source_profile").empty() && depth < kLongestChain) {
      caller = from_profile(client, own("source_profile"), instance_metadata, depth + 1);
    }
    if (own("credential_source") == "Environment") caller = from_variables();
    if (own("credential_source") == "EcsContainer") caller = from_container(client);
    if (own("credential_source") == "Ec2InstanceMetadata") caller = from_instance(client, instance_metadata);
    if (caller.source.empty()) {
      fail(ErrorCode::kAccess, "{}: has no credentials to assume its role with; correct its source_profile, {}", source,
           kInstanceHint);
    }
    Query query{{"Action", "AssumeRole"}, {"RoleArn", role}, {"RoleSessionName", own("role_session_name")}};
    if (!own("external_id").empty()) query["ExternalId"] = own("external_id");
    return assume_role(client, source, query, caller);
  }
  if (!keys.id.empty()) return keys;
  if (const std::string command = own("credential_process"); !command.empty()) {
    const std::string process = "the credential_process of " + source;
    return credentials_in(members_of(output_of(command, process)), process);
  }
  if (own("sso_session").empty() && own("sso_start_url").empty()) return {};
  fail(ErrorCode::kAccess,
       "{}: single sign-on is left to AWS's command line; use a profile with: credential_process = aws configure "
       "export-credentials --profile {}",
       source, name);
}

Credentials AwsSettings::from_web_identity(HttpClient& client, const std::string& role, const std::string& file,
                                           const std::string& session) const {
  const Query query{{"Action", "AssumeRoleWithWebIdentity"},
                    {"RoleArn", role},
                    {"RoleSessionName", session},
                    {"WebIdentityToken", token_in(file)}};
  return assume_role(client, "the web identity in " + file, query, {});
}

Credentials AwsSettings::assume_role(HttpClient& client, const std::string& source, Query query,
                                     const Credentials& caller) const {
  query["Version"] = "2011-06-15";
  if (query["RoleSessionName"].empty()) query["RoleSessionName"] = "patchfeed";
  std::string url = endpoint("sts");
  if (url.empty()) url = fmt::format("https://sts.{}.{}", region(), aws_domain(region()));
  const std::string body = query_text(query);
  Request request = form_request(url + "/", body);
  if (!caller.source.empty()) sign_for_aws(request, caller, region(), "sts", std::time(nullptr));
  Query answer;
  (void)read_xml(ask_for_credentials(client, source, request), [&](std::string_view path, const std::string& text) {
    answer[std::string(path.substr(path.rfind('/') + 1))] = text;
  });
  return credentials_in(answer, source);
}

}  // namespace patchfeed::remote
