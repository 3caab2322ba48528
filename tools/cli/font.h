#pragma once

// A small pixel font for captions. Characters are printable ASCII.
namespace patchfeed::cli {

// Capitals take the first seven rows, and descenders the rest.
constexpr int kGlyphHeight = 9;

// The glyph's width, with the gap that follows it.
int advance_of(char character);
// For a column below advance_of(), and a row below kGlyphHeight.
bool has_ink(char character, int column, int row);

}  // namespace patchfeed::cli
