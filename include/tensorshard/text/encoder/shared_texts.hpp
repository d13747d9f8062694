// How rank 0 tells the other ranks what to encode.
#pragma once

#include <span>
#include <vector>

#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

/// A message is lists that each start with their length: the ids and the type ids of every text. No texts is the end.
inline void announce(Engine& engine, std::span<const EncoderInput> texts) {
  if (!backend_of(engine).has_peers()) return;
  std::vector<TokenId> message;
  for (const EncoderInput& text : texts) {
    for (const std::span<const TokenId> list : {text.ids, text.type_ids}) {
      message.push_back(static_cast<TokenId>(list.size()));
      message.insert(message.end(), list.begin(), list.end());
    }
  }
  backend_of(engine).broadcast_whole(message);
}

/// The texts point into `message`.
inline std::vector<EncoderInput> await_texts(Engine& engine, std::vector<TokenId>& message) {
  backend_of(engine).broadcast_whole(message);
  std::span<const TokenId> rest = message;
  const auto take_list = [&] {
    const std::span<const TokenId> list = rest.subspan(1, static_cast<size_t>(rest[0]));
    rest = rest.subspan(1 + list.size());
    return list;
  };
  std::vector<EncoderInput> texts;
  while (!rest.empty()) texts.push_back({take_list(), take_list()});
  return texts;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence
