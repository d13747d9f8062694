#include <barrier>
#include <thread>

#include "generate/helpers.hpp"
#include "support/bits.hpp"
#include "tensorshard/models/gpt2.hpp"

namespace generate_test {

/// A collective as a user might write it: ranks show one another their buffers, and meet at a std::barrier.
class Table {
 public:
  struct Shared {
    explicit Shared(size_t ranks) : meeting(static_cast<std::ptrdiff_t>(ranks)), shown(ranks) {}

    std::barrier<> meeting;
    std::vector<const void*> shown;
  };

  Table(Shared& shared, size_t rank) : shared_(shared), rank_(rank) {}

  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] size_t size() const { return shared_.shown.size(); }
  void barrier() { shared_.meeting.arrive_and_wait(); }
  static void abort(std::string_view /*cause*/) noexcept { std::terminate(); }

  void all_reduce(std::span<float> values) {
    const std::vector<float> own(values.begin(), values.end());
    std::ranges::fill(values, 0.0F);
    visit(own.data(), [&](size_t, const float* theirs) {
      for (float& value : values) value += *theirs++;
    });
  }

  void all_gather(std::span<std::byte> bytes, std::span<const ts::Range> parts) {
    visit(bytes.data(), [&](size_t peer, const std::byte* theirs) {
      if (peer != rank_) std::copy_n(theirs + parts[peer].first, parts[peer].size(), bytes.data() + parts[peer].first);
    });
  }

  void broadcast(std::span<std::byte> bytes, size_t root) {
    std::vector<ts::Range> parts(size());
    parts[root] = {0, bytes.size()};
    all_gather(bytes, parts);
  }

 private:
  template <class T, class Visitor>
  void visit(const T* own, const Visitor& visitor) {
    shared_.shown[rank_] = own;
    barrier();
    for (size_t peer = 0; peer < size(); ++peer) visitor(peer, static_cast<const T*>(shared_.shown[peer]));
    barrier();
  }

  Shared& shared_;
  size_t rank_;
};

support::Bits logits_of(ts::Engine&& engine) {
  ts::Sequence sequence = engine.new_sequence();
  return support::bits_of(engine.forward(sequence, Ids{1, 100, 7, 7, 50}, ts::Rows::all));
}

TEST_CASE("a Model gives the same bits alone, on Shm, on a user's collective and through load") {
  const support::LlamaFolder folder;
  const support::Bits expected = logits_of(ts::Model<Llama, ts::f32>(folder.save()));
  CHECK(logits_of(ts::load<ts::f32, ts::models::Gpt2, Llama>(folder.path(), {.ranks = 4, .threads = 1})) == expected);

  std::vector<support::Bits> on_shm(3), on_table(3);
  Table::Shared shared(3);
  const Strings errors = support::on_shm_ranks(3, [&](ts::comm::Shm& world) {
    on_shm[world.rank()] = logits_of(ShmModel(folder.path(), world, {.threads = 2}));
    Table table(shared, world.rank());
    on_table[world.rank()] = logits_of(ts::Model<Llama, ts::f32, Table>(folder.path(), table, {.threads = 2}));
  });
  CHECK(errors == Strings(3));
  CHECK(on_shm == std::vector(3, expected));
  CHECK(on_table == std::vector(3, expected));
}

TEST_CASE("a Model refuses another family, and ranks that it has no collective for") {
  const support::LlamaFolder folder;
  folder.save();
  check_fails<ts::Error>([&] { ts::Model<ts::models::Gpt2, ts::f32>{folder.path()}; }, {"llama", "GPT-2"});
  check_fails<ts::InvalidArgument>([&] { ts::Model<Llama, ts::f32>(folder.path(), {.ranks = 2}); }, {"load()"});
}

}  // namespace generate_test
