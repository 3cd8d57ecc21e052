#include "router/text/bpe.h"

#include <algorithm>
#include <functional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/text/byte_level.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

using SpellingPair = std::pair<std::string_view, std::string_view>;

absl::StatusOr<SpellingPair> ReadPair(const Field& merge) {
  if (merge.is_list() && merge.size() == 2) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view left, merge.Item(0).String());
    ABSL_ASSIGN_OR_RETURN(const std::string_view right, merge.Item(1).String());
    return SpellingPair(left, right);
  }
  const std::string_view text = merge.is_string() ? *merge.String() : "";
  if (std::ranges::count(text, ' ') != 1) {
    return merge.Invalid("must be two tokens, in a list or with one space between them");
  }
  const size_t space = text.find(' ');
  return SpellingPair(text.substr(0, space), text.substr(space + 1));
}

}  // namespace

absl::StatusOr<Bpe> Bpe::Read(const Field& model) {
  Bpe bpe;
  ABSL_RETURN_IF_ERROR(bpe.ReadOptions(model));
  ABSL_RETURN_IF_ERROR(bpe.ReadVocabulary(model["vocab"]));
  ABSL_RETURN_IF_ERROR(bpe.ReadUnknownToken(model["unk_token"]));
  const Field merges = model["merges"];
  bpe.merges_.reserve(merges.size());
  int32_t rank = 0;
  ABSL_RETURN_IF_ERROR(
      merges.ForEachItem([&](const Field& merge) { return bpe.ReadMerge(merge, rank++); }));
  return bpe;
}

absl::Status Bpe::ReadOptions(const Field& model) {
  if (model["type"].is_null()) {  // Older files leave the type to be told from the fields.
    if (model["vocab"].is_list()) return model.Unsupported(Quoted("Unigram"));
    if (!model["max_input_chars_per_word"].is_null()) return model.Unsupported(Quoted("WordPiece"));
  } else {
    ABSL_ASSIGN_OR_RETURN(const std::string_view type, model.Type());
    if (type != "BPE") return model.Unsupported(Quoted(type));
  }
  for (const char* option :
       {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[option].is_off()) return model.Unsupported(option);
  }
  ABSL_ASSIGN_OR_RETURN(fuse_unknown_, model["fuse_unk"].Bool(false));
  ABSL_ASSIGN_OR_RETURN(ignore_merges_, model["ignore_merges"].Bool(false));
  return absl::OkStatus();
}

absl::Status Bpe::ReadVocabulary(const Field& vocab) {
  ids_.reserve(vocab.size());
  spellings_.reserve(vocab.size());
  ABSL_RETURN_IF_ERROR(
      vocab.ForEachMember([&](std::string_view spelling, const Field& field) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const TokenId id, field.Id());
        if (id >= std::ssize(spellings_)) spellings_.resize(id + 1);
        if (!spellings_[id].empty()) {
          return field.Invalid(absl::StrCat("has the same id as ", Quoted(spellings_[id])));
        }
        spellings_[id] = spelling;
        ids_.emplace(spelling, id);
        return absl::OkStatus();
      }));
  return ids_.empty() ? vocab.Invalid("is empty") : absl::OkStatus();
}

absl::Status Bpe::ReadUnknownToken(const Field& field) {
  if (field.is_off()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string_view spelling, field.String());
  unknown_ = Find(spelling);
  // A vocabulary with every byte never needs the token that it names.
  for (int byte = 0; byte < 256 && !unknown_; ++byte) {
    std::string letter;
    AppendCharacter(ByteLetter(byte), letter);
    if (!Find(letter)) return field.Invalid("is not in the vocabulary");
  }
  return absl::OkStatus();
}

absl::Status Bpe::ReadMerge(const Field& field, int32_t rank) {
  // The header of merges.txt, which some converters carry over.
  if (field.is_string() && field.String()->starts_with("#version")) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const SpellingPair pair, ReadPair(field));
  const auto find = [&](std::string_view spelling) -> absl::StatusOr<TokenId> {
    if (const std::optional<TokenId> id = Find(spelling)) return *id;
    return field.Invalid(absl::StrCat("needs ", Quoted(spelling), ", which the vocabulary lacks"));
  };
  ABSL_ASSIGN_OR_RETURN(const TokenId left, find(pair.first));
  ABSL_ASSIGN_OR_RETURN(const TokenId right, find(pair.second));
  ABSL_ASSIGN_OR_RETURN(const TokenId merged, find(absl::StrCat(pair.first, pair.second)));
  merges_[{left, right}] = {.rank = rank, .id = merged};
  return absl::OkStatus();
}

std::optional<TokenId> Bpe::Find(std::string_view spelling) const {
  const auto entry = ids_.find(spelling);
  return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
}

void Bpe::Tokenize(std::string_view word, Workspace& workspace) const {
  workspace.symbols.clear();
  if (const std::optional<TokenId> id = ignore_merges_ ? Find(word) : std::nullopt) {
    workspace.symbols.push_back({.id = *id, .size = static_cast<int32_t>(word.size())});
    return;
  }
  SplitIntoCharacters(word, workspace.symbols);
  MergeAll(workspace);
  std::erase_if(workspace.symbols, [](const Symbol& symbol) { return symbol.size == 0; });
}

void Bpe::SplitIntoCharacters(std::string_view word, std::vector<Symbol>& symbols) const {
  bool after_unknown = false;
  for (size_t offset = 0; offset < word.size();) {
    const auto size = static_cast<int32_t>(CharacterAt(word, offset).size);
    const std::optional<TokenId> id = Find(word.substr(offset, size));
    offset += size;
    if (!id && !unknown_) continue;
    if (!id && after_unknown && fuse_unknown_) {
      symbols.back().size += size;
      continue;
    }
    after_unknown = !id;
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back(
        {.id = id ? *id : *unknown_, .size = size, .previous = index - 1, .next = index + 1});
  }
}

const Bpe::Merge* Bpe::FindMerge(const std::vector<Symbol>& symbols, int32_t left) const {
  if (left < 0 || symbols[left].size == 0 || symbols[left].next == std::ssize(symbols)) {
    return nullptr;
  }
  const auto entry = merges_.find({symbols[left].id, symbols[symbols[left].next].id});
  return entry == merges_.end() ? nullptr : &entry->second;
}

// Merges the pair of lowest rank, leftmost first, until none is left.
void Bpe::MergeAll(Workspace& workspace) const {
  std::vector<Symbol>& symbols = workspace.symbols;
  std::vector<Candidate>& heap = workspace.heap;
  const auto offer = [&](int32_t left) {
    const Merge* merge = FindMerge(symbols, left);
    if (merge == nullptr) return;
    heap.push_back({.rank = merge->rank, .left = left, .id = merge->id});
    std::ranges::push_heap(heap, std::greater());
  };
  for (int32_t left = 0; left < std::ssize(symbols); ++left) offer(left);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const Candidate best = heap.back();
    heap.pop_back();
    const Merge* merge = FindMerge(symbols, best.left);
    if (merge == nullptr || merge->id != best.id) continue;  // An earlier merge took one of them.
    Symbol& left = symbols[best.left];
    Symbol& right = symbols[left.next];
    left.id = best.id;
    left.size += std::exchange(right.size, 0);
    left.next = right.next;
    if (left.next < std::ssize(symbols)) symbols[left.next].previous = best.left;
    offer(left.previous);
    offer(best.left);
  }
}

}  // namespace nybble
