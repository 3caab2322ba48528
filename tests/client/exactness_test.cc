// Random specs through real daemons, byte for byte against a naive slicer.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "client/daemon_process.h"
#include "patchfeed/loader.h"
#include "support/arrays.h"

namespace patchfeed::test {
namespace {

int64_t between(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }
bool coin() { return between(0, 1) == 1; }

std::string list(const Index& values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

struct FieldCase {
  Index size;
  DType dtype;
  std::string pad;
  int fill;
};

struct Case {
  std::vector<Array> subjects;
  int64_t channel_axis = -1;  // in the files
  int64_t channels = 1;
  Index transpose;
  std::vector<FieldCase> fields;
  std::string sampler;
  std::string yaml_head;

  [[nodiscard]] std::string slice(int64_t subject, const Index& center, const FieldCase& field) const {
    const Array& array = subjects.at(subject);
    Index shape = array.shape;
    if (channel_axis >= 0) shape.erase(shape.begin() + channel_axis);
    std::string bytes;
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const Index& offset : all_indices(field.size)) {
        Index voxel(shape.size());
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          voxel[transpose[axis]] =
              padded_index(center[axis] - field.size[axis] / 2 + offset[axis], shape[transpose[axis]], field.pad);
        }
        const bool outside = std::ranges::count(voxel, -1) > 0;
        if (channel_axis >= 0) voxel.insert(voxel.begin() + channel_axis, channel);
        bytes += encode(outside ? field.fill : array.at(voxel), field.dtype);
      }
    }
    return bytes;
  }

  [[nodiscard]] std::string yaml(int64_t batch) const {
    std::string text = yaml_head + "\nsampler: " + sampler + "\ntranspose: " + list(transpose) +
                       "\nbatch: " + std::to_string(batch) + "\nfields:\n";
    for (size_t i = 0; i < fields.size(); ++i) {
      text += "  f" + std::to_string(i) + ": {source: a, size: " + list(fields[i].size) +
              ", dtype: " + std::string(name_of(fields[i].dtype)) + ", pad: " + fields[i].pad +
              ", fill: " + std::to_string(fields[i].fill) + "}\n";
    }
    return text;
  }
};

Case random_case(const Scratch& scratch) {
  Case c;
  const int64_t rank = between(1, 4);
  const int64_t longest = std::array{70, 20, 7, 4}.at(rank - 1);
  const auto lengths = [&] {
    Index shape(rank);
    for (int64_t& length : shape) length = between(1, longest);
    return shape;
  };
  std::string axes = std::string("tzyx").substr(4 - rank);
  if (coin()) {
    c.channel_axis = between(0, rank);
    c.channels = between(1, 3);
    axes.insert(c.channel_axis, "c");
  }
  c.transpose.resize(rank);
  std::iota(c.transpose.begin(), c.transpose.end(), 0);
  if (coin()) std::shuffle(c.transpose.begin(), c.transpose.end(), std::mt19937(between(0, 999)));

  std::vector<DType> stored = all_dtypes();
  std::erase(stored, DType::kBFloat16);  // NPY has none
  for (int64_t subject = 0, count = between(1, 3); subject < count; ++subject) {
    Index shape = lengths();
    if (c.channel_axis >= 0) shape.insert(shape.begin() + c.channel_axis, c.channels);
    c.subjects.push_back(Array::random(shape, *rc::gen::elementOf(stored), between(0, 999999)));
    scratch.write(std::to_string(subject) + ".npy", c.subjects.back().npy(coin(), coin()));
  }
  for (int64_t count = between(1, 3); count > 0; --count) {
    const std::string pad = *rc::gen::element("constant", "edge", "reflect");
    c.fields.push_back({lengths(), *rc::gen::elementOf(all_dtypes()), pad, pad == "constant" && coin() ? 1 : 0});
  }
  c.sampler = coin() ? "{kind: uniform, samples: " + std::to_string(between(1, 30)) + "}"
                     : "{kind: dense, stride: " + std::to_string(between(longest / 4 + 1, longest)) + "}";
  c.yaml_head =
      "sources: {a: {path: '{id}.npy', kind: image, axes: " + axes + "}}\nseed: " + std::to_string(between(0, 99));
  return c;
}

using Row = std::map<std::string, std::string>;  // each tensor's bytes

// Every row that the ranks get, in the order of steps, then ranks.
std::vector<Row> stream(const Case& c, const Scratch& scratch, int64_t batch_size, Options options) {
  std::map<std::pair<int64_t, int64_t>, std::vector<Row>> batches;
  const Spec spec = Spec::from_string(c.yaml(batch_size), scratch.folder());
  for (options.rank = 0; options.rank < options.world; ++options.rank) {
    Loader loader(spec, options);
    RC_ASSERT(loader.transport() == options.transport);
    int64_t step = 0;
    for (const Batch& batch : loader) {
      std::vector<Row>& rows = batches[{step++, options.rank}];
      rows.resize(batch.size());
      for (const std::string& name : batch.names()) {
        const int64_t bytes = batch[name].bytes() / batch.size();
        for (int64_t i = 0; i < batch.size(); ++i)
          rows[i][name].assign(static_cast<const char*>(batch[name].data()) + i * bytes, bytes);
      }
    }
    RC_ASSERT(step == (loader.samples() + batch_size * options.world - 1) / (batch_size * options.world));
  }
  std::vector<Row> all;
  for (const auto& [place, rows] : batches) all.insert(all.end(), rows.begin(), rows.end());
  return all;
}

Index numbers(const std::string& bytes) {
  Index values;
  for (size_t at = 0; at < bytes.size(); at += 8)
    values.push_back(static_cast<int64_t>(decode(&bytes[at], DType::kInt64)));
  return values;
}

TEST(Exactness, EveryByteIsTheNaiveSlicersWhateverTheTransportThreadsAndRanks) {
  const DaemonProcess one_thread({"--threads", "1", "--io", "pread"});
  const DaemonProcess many_threads({"--threads", "7", "--io", "mmap"});
  EXPECT_TRUE(rc::check([&] {
    const Scratch scratch;
    const Case c = random_case(scratch);
    RC_LOG() << c.yaml(1);
    const std::vector<Row> rows =
        stream(c, scratch, between(1, 9), {.address = one_thread.address(), .transport = "shm"});
    for (size_t i = 0; i < rows.size(); ++i) {
      RC_ASSERT(numbers(rows[i].at("index")) == Index{static_cast<int64_t>(i)});
      for (size_t f = 0; f < c.fields.size(); ++f) {
        RC_ASSERT(rows[i].at("f" + std::to_string(f)) ==
                  c.slice(numbers(rows[i].at("subject"))[0], numbers(rows[i].at("center")), c.fields[f]));
      }
    }

    const std::vector<Row> others = stream(c, scratch, between(1, 9),
                                           {.address = many_threads.address(),
                                            .transport = coin() ? "shm" : "grpc",
                                            .world = between(1, 5),
                                            .prefetch = static_cast<int>(between(0, 4))});
    RC_ASSERT(others.size() >= rows.size());
    for (size_t i = 0; i < others.size(); ++i) {
      Row expected = rows[i % rows.size()];
      if (i >= rows.size()) {
        expected["index"] = encode(-1, DType::kInt64);
        expected["valid"] = encode(0, DType::kBool);
      }
      RC_ASSERT(others[i] == expected);
    }
  }));
}

}  // namespace
}  // namespace patchfeed::test
