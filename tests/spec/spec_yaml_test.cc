#include "spec/spec_yaml.h"

#include <cmath>

#include "spec/schema.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

v1::StreamSpec parse(const std::string& text) { return parse_spec(text, "job.yaml", "/data"); }

testing::AssertionResult refused(const std::string& text, std::initializer_list<std::string_view> phrases) {
  return fails(ErrorCode::kSpec, phrases, [&] { parse(text); });
}

TEST(SpecYaml, ReadsWhatPeopleWrite) {
  const v1::StreamSpec spec = parse(
      "\xef\xbb\xbf---\r\n"
      "sources: {a: {path: [\"./x/{id}.npy\", /y.h5:/raw, root://r/z]}}\r\n"
      "sampler: {kind: uniform, samples: 1e6, mask: null}\r\n"
      "fields:\r\n"
      "  one: &shared {source: a, size: [1_000, 2], fill: .nan}\r\n"
      "  two: {<<: *shared, size: [3, 4]}\r\n"
      "seed: 010\r\n");
  const auto& paths = spec.sources().at("a").path();
  EXPECT_EQ(std::vector<std::string>(paths.begin(), paths.end()),
            (std::vector<std::string>{"/data/x/{id}.npy", "/y.h5:/raw", "root://r/z"}));
  EXPECT_EQ(spec.sampler().samples(), 1'000'000);
  EXPECT_EQ(spec.fields().at("one").size(0), 1000);
  EXPECT_EQ(spec.fields().at("two").size(0), 3);
  EXPECT_TRUE(std::isnan(spec.fields().at("two").fill()));
  EXPECT_EQ(spec.seed(), 10);
  EXPECT_EQ(parse("seed: 1\rbatch: 2\r").batch(), 2);
}

TEST(SpecYaml, KeepsWhatProtobufWouldLose) {
  const v1::StreamSpec spec = parse(
      "fields: {a: {fill: 9007199254740993}, b: {fill: -2}}\n"
      "parts: {val: {seed: 0, augment: [], batch: 2, sources: {a: {path: x.npy}}}}");
  EXPECT_EQ(spec.fields().at("a").exact_fill(), "9007199254740993");
  EXPECT_EQ(spec.fields().at("b").fill(), -2);
  const v1::StreamSpec& part = spec.parts().at("val");
  EXPECT_EQ(std::vector<std::string>(part.defaults().begin(), part.defaults().end()),
            (std::vector<std::string>{"seed", "augment"}));
  EXPECT_EQ(part.sources().at("a").path(0), "/data/x.npy");
  EXPECT_TRUE(refused("&loop {parts: {val: *loop}}", {"parts.val.parts", "unknown key"}));
}

TEST(SpecYaml, NamesTheLineAndTheRemedy) {
  EXPECT_TRUE(refused("batch: 1\nfields:\n  x: {sise: [1]}", {"job.yaml:3", "fields.x.sise", "nearest is 'size'"}));
  EXPECT_TRUE(refused("\nfields: {x: {dtype: flaot32}}", {"job.yaml:2", "fields.x.dtype", "nearest is 'float32'"}));
  EXPECT_TRUE(refused("batch: 1\nbatch: 2", {"job.yaml:2", "twice"}));
  EXPECT_TRUE(refused("batch: 1.5", {"batch", "whole number"}));
  EXPECT_TRUE(refused("seed: -1", {"seed", "from 0"}));
  EXPECT_TRUE(refused("fields: {x: {size: 64}}", {"fields.x.size", "list"}));
  EXPECT_TRUE(refused("sources:\n  a:\n    path: {id}", {"job.yaml:3", "quotes"}));
  EXPECT_TRUE(refused("sources: {a: {path: x/{id}.npy}}", {"job.yaml:1", "quotes"}));
  EXPECT_TRUE(
      refused("sampler:\n  kind:\xc2\xa0"
              "dense\n  mask: a",
              {"no-break spaces"}));
  EXPECT_TRUE(refused("", {"0 YAML documents"}));
  EXPECT_TRUE(refused(std::string(100'000, '['), {"nested"}));
  EXPECT_TRUE(refused("fields: {x: &loop {<<: *loop}}", {"'<<'"}));
}

TEST(Schema, RefusesWhatALaterReleaseMightSend) {
  v1::StreamSpec spec;
  (*spec.mutable_fields())["x"].set_pad("wrap");
  EXPECT_TRUE(fails(ErrorCode::kSpec, {"fields.x.pad", "wrap"}, [&] { check_known(spec); }));
  ASSERT_TRUE((*spec.mutable_fields())["x"].ParseFromString("\xb8\x3e\x01"));  // field 999 is 1
  EXPECT_TRUE(fails(ErrorCode::kSpec, {"fields.x", "999", "upgrade"}, [&] { check_known(spec); }));
}

}  // namespace
}  // namespace patchfeed::test
