#include "catalog/name_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace patchfeed {
namespace {

// An entry is this, then its name, then its payload.
struct Lengths {
  uint32_t name = 0;
  uint32_t payload = 0;
};

Lengths lengths_of(const char* entry) {
  Lengths lengths;
  std::memcpy(&lengths, entry, sizeof lengths);
  return lengths;
}

std::string_view name_of_entry(const char* entry) { return {entry + sizeof(Lengths), lengths_of(entry).name}; }

}  // namespace

NameList::Memory NameList::allocate(int64_t bytes) {
  Budget::Share share = budget_->reserve(bytes, fmt::format("{}: a list of over {} subjects", what_, size_));
  return {std::move(share), Mapping::anonymous(bytes)};
}

std::span<const char*> NameList::entries() const {
  return {reinterpret_cast<const char**>(entries_.mapping.data()), static_cast<size_t>(size_)};
}

void NameList::add(std::string_view name, std::string_view payload) {
  const size_t bytes = sizeof(Lengths) + name.size() + payload.size();
  if (room_.size() < bytes) {
    const int64_t usual = std::min(kMiB, 16 * kKiB * (1 + std::ssize(blocks_)));
    room_ = blocks_.emplace_back(allocate(std::max(usual, static_cast<int64_t>(bytes)))).mapping.bytes();
  }
  if (const auto used = static_cast<int64_t>(entries().size_bytes()); used == entries_.mapping.size()) {
    Memory larger = allocate(std::max(4 * kKiB, 2 * used));
    std::ranges::copy(entries_.mapping.bytes(), larger.mapping.data());
    std::swap(entries_, larger);
  }
  char* const entry = reinterpret_cast<char*>(room_.data());
  const Lengths lengths{static_cast<uint32_t>(name.size()), static_cast<uint32_t>(payload.size())};
  std::memcpy(entry, &lengths, sizeof lengths);
  std::ranges::copy(payload, std::ranges::copy(name, entry + sizeof lengths).out);
  room_ = room_.subspan(bytes);
  ++size_;
  entries().back() = entry;
}

void NameList::sort() { std::ranges::sort(entries(), {}, name_of_entry); }

void NameList::drop_repeats() {
  const std::span sorted = entries();
  const auto same = [](const char* one, const char* other) { return name_of_entry(one) == name_of_entry(other); };
  size_ = std::unique(sorted.begin(), sorted.end(), same) - sorted.begin();
}

int64_t NameList::erase_if(FunctionRef<bool(int64_t)> drops) {
  int64_t kept = 0;
  for (int64_t place = 0; place < size_; ++place) {
    if (!drops(place)) entries()[kept++] = entries()[place];
  }
  return std::exchange(size_, kept) - kept;
}

std::string_view NameList::name(int64_t place) const { return name_of_entry(entries()[place]); }

std::string_view NameList::payload(int64_t place) const {
  const std::string_view own = name(place);
  return {own.data() + own.size(), lengths_of(entries()[place]).payload};
}

std::optional<int64_t> NameList::find(std::string_view name) const {
  const std::span sorted = entries();
  const int64_t place = std::ranges::lower_bound(sorted, name, {}, name_of_entry) - sorted.begin();
  return place < size_ && this->name(place) == name ? std::optional(place) : std::nullopt;
}

std::string FirstNames::text() const {
  return list_text(names_, limit_) + (count_ > limit_ ? fmt::format(" and {} more", count_ - limit_) : "");
}

}  // namespace patchfeed
