// The token sequences that spell the texts of a grammar.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/generate/constraint.hpp"
#include "tensorshard/text/grammar/lexicon.hpp"
#include "tensorshard/text/grammar/recent.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

class GrammarLanguage final : public Language {
 public:
  /// `specials` are the special tokens that the rules name.
  GrammarLanguage(std::shared_ptr<const Lexicon> lexicon, std::vector<Rule> rules, RuleId root,
                  std::set<TokenId> specials)
      : lexicon_(std::move(lexicon)),
        rules_(std::move(rules)),
        specials_(std::move(specials)),
        first_(Machine::first_position(rules_, root)) {}

  [[nodiscard]] std::unique_ptr<Matcher> start() const override { return std::make_unique<Match>(*this); }

 private:
  class Match final : public Matcher {
   public:
    explicit Match(const GrammarLanguage& language) : language_(language), position_(language.first_) {}

    std::span<const std::uint64_t> allowed() override { return *(mask_ = language_.mask_at(position_)); }
    [[nodiscard]] bool may_end() const override { return position_.is_whole(); }
    void accept(TokenId id) override { position_ = language_.after(position_, id); }

   private:
    const GrammarLanguage& language_;
    Position position_;
    std::shared_ptr<const Mask> mask_;  ///< The cache may forget it while the caller reads it.
  };

  [[nodiscard]] std::shared_ptr<const Mask> mask_at(const Position& position) const {
    std::string key = position.key(rules_, lexicon_->longest());
    const size_t bytes = key.size() + lexicon_->size() / 8 + 256;
    return masks_.get(std::move(key), bytes, [&] {
      Machine machine(rules_, position);
      Mask mask = lexicon_->allowed(machine);
      for (const TokenId id : specials_)
        if (machine.step_special(machine.start(), id) != Machine::dead) allow(mask, id);
      return std::make_shared<const Mask>(std::move(mask));
    });
  }

  [[nodiscard]] Position after(const Position& position, TokenId id) const {
    Machine machine(rules_, position);
    Machine::State state = Machine::dead;
    if (lexicon_->is_special(id)) {
      state = machine.step_special(machine.start(), id);
    } else if (static_cast<size_t>(id) < lexicon_->size() && !lexicon_->bytes(id).empty()) {
      state = machine.start();
      for (const char byte : lexicon_->bytes(id)) state = machine.step(state, static_cast<unsigned char>(byte));
    }
    if (state == Machine::dead) fail<InvalidArgument>("the constraint does not allow token ", id, " here");
    return machine.position_of(state);
  }

  std::shared_ptr<const Lexicon> lexicon_;
  std::vector<Rule> rules_;
  std::set<TokenId> specials_;
  Position first_;
  mutable Recent<Mask> masks_{remembered_mask_bytes};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
