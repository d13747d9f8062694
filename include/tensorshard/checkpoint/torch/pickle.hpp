// A reader of pickles (protocols 2 to 5) that runs nothing: a call becomes a record of what would have been called.
// Neither reading nor freeing recurses, so deep or cyclic data cannot exhaust the stack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <forward_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/torch/python_value.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Reads consecutive pickles from a part of a file, and owns their objects.
class Unpickler {
 public:
  Unpickler(const File& file, std::uint64_t offset, std::uint64_t bytes)
      : file_(file), source_{file.path()}, start_(offset), position_(offset), end_(offset + bytes) {}
  Unpickler(const Unpickler&) = delete;
  Unpickler& operator=(const Unpickler&) = delete;

  PythonValue load() {
    memo_.clear();
    for (auto opcode = static_cast<Opcode>(number(1)); opcode != stop; opcode = static_cast<Opcode>(number(1))) {
      execute(opcode);
    }
    return {pop(), source_};
  }

  /// Where the last pickle ended.
  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] const std::vector<PythonValue>& persistent_ids() const { return persistent_ids_; }

 private:
  using Kind = PythonNode::Kind;
  using Nodes = std::vector<PythonNode*>;

  // clang-format off
  /// Named as in Python's pickletools.
  enum Opcode : std::uint8_t {
    proto = 0x80, frame = 0x95, stop = '.', mark = '(', pop_top = '0', pop_mark = '1',
    binput = 'q', long_binput = 'r', memoize = 0x94, binget = 'h', long_binget = 'j',
    none = 'N', newtrue = 0x88, newfalse = 0x89, binint = 'J', binint1 = 'K', binint2 = 'M', long1 = 0x8A, binfloat = 'G',
    short_binunicode = 0x8C, binunicode = 'X', short_binstring = 'U', binstring = 'T',
    short_binbytes = 'C', binbytes = 'B', bytearray8 = 0x96,
    empty_tuple = ')', tuple = 't', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87,
    empty_list = ']', append = 'a', appends = 'e', empty_set = 0x8F, additems = 0x90, frozenset = 0x91,
    empty_dict = '}', setitem = 's', setitems = 'u',
    global = 'c', stack_global = 0x93, reduce = 'R', newobj = 0x81, newobj_ex = 0x92, build = 'b', binpersid = 'Q',
  };

  void execute(Opcode opcode) {
    switch (opcode) {
      case proto: number(1); break;
      case frame: number(8); break;
      case mark: open_mark(); break;
      case pop_top: case build: pop(); break;  // No reader needs an object's state.
      case pop_mark: pop_marked(); break;

      case binput: remember(number(1)); break;
      case long_binput: remember(number(4)); break;
      case memoize: remember(memo_.size()); break;
      case binget: recall(number(1)); break;
      case long_binget: recall(number(4)); break;

      case none: create(Kind::none); break;
      case newtrue: case newfalse: create(Kind::integer).integer = opcode == newtrue ? 1 : 0; break;
      case binint1: create(Kind::integer).integer = static_cast<std::int64_t>(number(1)); break;
      case binint2: create(Kind::integer).integer = static_cast<std::int64_t>(number(2)); break;
      case binint: create_signed(4); break;
      case long1: create_signed(number(1)); break;
      case binfloat: take(8); create(Kind::real); break;
      case short_binunicode: case short_binstring: case short_binbytes: create(Kind::text).text = take(number(1)); break;
      case binunicode: case binstring: case binbytes: create(Kind::text).text = take(number(4)); break;
      case bytearray8: create(Kind::text).text = take(number(8)); break;

      case empty_tuple: case empty_list: case empty_set: create(Kind::sequence); break;
      case empty_dict: create(Kind::mapping); break;
      case tuple: case frozenset: create(Kind::sequence, pop_marked()); break;
      case tuple1: case tuple2: case tuple3: create(Kind::sequence, pop_last(opcode - tuple1 + 1)); break;
      case append: extend(pop_last(1)); break;
      case setitem: extend(pop_last(2)); break;
      case appends: case additems: case setitems: extend(pop_marked()); break;

      case global: { const std::string module = line(); create_global(module, line()); break; }
      case stack_global: { const Nodes names = pop_last(2); create_global(names[0]->text, names[1]->text); break; }
      case newobj_ex: pop(); [[fallthrough]];  // Keyword arguments.
      case reduce: case newobj: create_call(); break;
      case binpersid: persistent_ids_.emplace_back(&create(Kind::persistent, arguments()), source_); break;
      default: damaged(concat("has the unknown opcode ", static_cast<int>(opcode)));
    }
  }
  // clang-format on

  [[noreturn]] void damaged(std::string_view how) const {
    fail<FileError>(file_.path(), " is not a readable PyTorch file: at byte ", position_, " its pickle ", how);
  }

  /// The view lasts until the next call.
  std::string_view take(size_t bytes) {
    if (bytes > end_ - position_) damaged("is cut short");
    require_at_most(position_ - start_ + bytes, max_document_bytes, file_.path(), "bytes in its pickle");
    if (bytes > buffer_.size() - used_) {
      buffer_ = file_.read_text(position_, std::clamp<size_t>(16 << 10, bytes, end_ - position_));
      used_ = 0;
    }
    position_ += bytes;
    return std::string_view(buffer_).substr(std::exchange(used_, used_ + bytes), bytes);
  }

  std::uint64_t number(size_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::string line() {
    std::string text;
    for (char letter = take(1)[0]; letter != '\n'; letter = take(1)[0]) text += letter;
    return text;
  }

  void count(size_t objects) {
    require_at_most(objects_ += objects, max_pickle_objects, file_.path(), "objects in its pickle");
  }

  void push(PythonNode* node) {
    count(1);
    stack_.push_back(node);
  }

  [[nodiscard]] size_t depth_above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  [[nodiscard]] PythonNode* top() const {
    if (depth_above_mark() == 0) damaged("uses an object that it never made");
    return stack_.back();
  }

  PythonNode* pop() {
    PythonNode* node = top();
    stack_.pop_back();
    return node;
  }

  Nodes pop_last(size_t count) {
    Nodes nodes(count);
    while (count > 0) nodes[--count] = pop();
    return nodes;
  }

  void open_mark() {
    marks_.push_back(stack_.size());
    require_at_most(marks_.size(), max_pickle_depth, file_.path(), "nested levels in its pickle");
  }

  Nodes pop_marked() {
    if (marks_.empty()) damaged("closes a list that it never opened");
    Nodes nodes = pop_last(depth_above_mark());
    marks_.pop_back();
    return nodes;
  }

  void remember(size_t index) {
    if (index > objects_) damaged("numbers more objects than it has made");  // Python counts them from 0 or 1.
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  void recall(size_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr) damaged("uses an object that it never made");
    push(memo_[index]);
  }

  PythonNode& create(Kind kind, Nodes items = {}) {
    push(&nodes_.emplace_front(PythonNode{.kind = kind, .items = std::move(items)}));
    return nodes_.front();
  }

  void create_signed(size_t bytes) {
    if (bytes > 8) {
      take(bytes);
      create(Kind::opaque);
      return;
    }
    const size_t spare_bits = (64 - 8 * bytes) % 64;
    create(Kind::integer).integer = static_cast<std::int64_t>(number(bytes) << spare_bits) >> spare_bits;
  }

  void extend(const Nodes& items) {
    Nodes& all = top()->items;
    all.insert(all.end(), items.begin(), items.end());
  }

  void create_global(const std::string& module, const std::string& name) {
    require_at_most(module.size() + name.size(), max_name_bytes, file_.path(), "bytes in a name");
    create(Kind::global).text = concat(module, ".", name);
  }

  Nodes arguments() {
    const Nodes& items = pop()->items;
    count(items.size());
    return items;
  }

  void create_call() {
    Nodes items = arguments();
    const PythonNode& callee = *pop();
    if (callee.text != "collections.OrderedDict") {
      create(Kind::call, std::move(items)).text = callee.kind == Kind::global ? callee.text : "";
      return;
    }
    create(Kind::mapping);
    if (items.empty()) return;
    for (const PythonNode* pair : items[0]->items) {  // Python 2 passes the entries as a list of pairs.
      count(pair->items.size() + 1);
      extend(pair->items);
    }
  }

  const File& file_;
  PickleSource source_;
  std::uint64_t start_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::string buffer_;
  size_t used_ = 0;  ///< Of the buffer.

  std::forward_list<PythonNode> nodes_;
  size_t objects_ = 0;
  Nodes stack_;
  Nodes memo_;
  std::vector<size_t> marks_;
  std::vector<PythonValue> persistent_ids_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
