// Parses Jinja's tags into a syntax tree. Tags that read another file are not supported.

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/jinja/expression_parser.h"
#include "data/jinja/syntax.h"

namespace grappe::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, Syntax& syntax) : parser_(source, syntax) {}

  // Parses up to the name of a tag in `ends`, or to the end of the template if `ends` is empty.
  Node statements(std::initializer_list<std::string_view> ends) {
    const ExpressionParser::Nested nested(parser_);
    std::vector<Node> all;
    while (parser_.peek().kind != Lexeme::Kind::end) {
      const Lexeme& lexeme = parser_.take();
      if (lexeme.kind == Lexeme::Kind::text) {
        all.push_back(print(parser_.constant(literal(parser_.intern(lexeme.text)))));
        continue;
      }
      if (lexeme.kind == Lexeme::Kind::begin_print) {
        all.push_back(print(parser_.tuple_of(&ExpressionParser::expression)));
      } else if (std::ranges::any_of(ends, [&](auto end) { return parser_.is_at(end); })) {
        return parser_.node(Kind::sequence, std::move(all));
      } else {
        all.push_back(tag());
      }
      end_tag();
    }
    if (ends.size() > 0) parser_.raise_unexpected(fmt::format("'{}'", *std::rbegin(ends)));
    return parser_.node(Kind::sequence, std::move(all));
  }

 private:
  using Kind = Node::Kind;

  Node print(Node value) { return parser_.node(Kind::print, nodes(std::move(value))); }

  void end_tag() {
    if (parser_.peek().kind != Lexeme::Kind::end_tag)
      parser_.raise_unexpected("the end of the tag");
    parser_.take();
  }

  Node body(std::initializer_list<std::string_view> ends) {
    parser_.accept(":");
    end_tag();
    return statements(ends);
  }

  // A body that `break` and `continue` cannot leave.
  Node closed_body(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node inner = body({end});
    is_in_loop_ = was_in_loop;
    parser_.take();
    return inner;
  }

  Node tag() {
    const int line = parser_.peek().line;
    const std::string_view name = parser_.take_name();
    if (name == "if") return branches();
    if (name == "for") return loop();
    if (name == "set") return assignment();
    if (name == "with") return with();
    if (name == "macro") return macro();
    if (name == "call") return call_block();
    if (name == "filter") return print(filtered_body(true, "endfilter"));
    if (name == "generation")
      return parser_.node(Kind::generation, nodes(closed_body("endgeneration")));
    if (name == "break" || name == "continue") {
      if (!is_in_loop_) raise("line {}: '{}' stands outside a loop", line, name);
      return parser_.node(name == "break" ? Kind::break_loop : Kind::continue_loop);
    }
    if (name == "include" || name == "import" || name == "from" || name == "extends") {
      raise("line {}: '{}' is not allowed, since a chat template cannot read files", line, name);
    }
    raise("line {}: unexpected tag '{}'", line, name);
  }

  Node branches() {
    std::vector<Node> parts;
    do {
      parts.push_back(parser_.tuple_of(&ExpressionParser::disjunction));
      parts.push_back(body({"elif", "else", "endif"}));
    } while (parser_.accept("elif"));
    if (parser_.accept("else")) {
      parts.push_back(parser_.constant(true));
      parts.push_back(body({"endif"}));
    }
    parser_.take();
    return parser_.node(Kind::branches, std::move(parts));
  }

  void check_target(const Node& target) {
    if (target.kind != Kind::variable && target.kind != Kind::tuple) {
      raise("line {}: only names can be assigned to", target.line);
    }
    for (const Node& part : target.children) check_target(part);
  }

  Node target() {
    Node names = parser_.tuple_of(&ExpressionParser::primary);
    check_target(names);
    return names;
  }

  Node loop() {
    std::vector<Node> parts = nodes(target());
    parser_.expect("in");
    parts.push_back(parser_.tuple_of(&ExpressionParser::disjunction));
    parts.push_back(parser_.accept("if") ? parser_.expression() : Node{});
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    parts.push_back(body({"else", "endfor"}));
    is_in_loop_ = was_in_loop;
    parts.push_back(parser_.accept("else") ? body({"endfor"}) : parser_.node(Kind::sequence));
    parser_.take();
    return parser_.node(Kind::loop, std::move(parts), parser_.intern("loop"));
  }

  Node assignment() {
    Node left = target();
    if (left.kind == Kind::variable && parser_.accept(".")) {
      left = parser_.node(Kind::attribute, nodes(std::move(left)), parser_.take_name());
    }
    Node right = parser_.accept("=") ? parser_.tuple_of(&ExpressionParser::expression)
                                     : filtered_body(parser_.accept("|"), "endset");
    return parser_.node(Kind::assignment, nodes(std::move(left), std::move(right)));
  }

  // The filters come before the body that they apply to.
  Node filtered_body(bool has_filter, std::string_view end) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = parser_.accept("|")) filters.push_back(parser_.filter({}));
    Node value = parser_.node(Kind::captured, nodes(closed_body(end)));
    for (Node& filter : filters) {
      filter.children[0] = std::move(value);
      value = parser_.node(Kind::filter, std::move(filter.children), filter.name);
    }
    return value;
  }

  Node with() {
    std::vector<Node> parts(1);
    while (parser_.peek().kind != Lexeme::Kind::end_tag) {
      if (parts.size() > 1) parser_.expect(",");
      Node left = target();
      parser_.expect("=");
      parts.push_back(parser_.node(Kind::assignment, nodes(std::move(left), parser_.expression())));
    }
    parts[0] = body({"endwith"});
    parser_.take();
    return parser_.node(Kind::with, std::move(parts));
  }

  // The first node of the result is left empty for the body.
  std::vector<Node> parameters() {
    std::vector<Node> parts(1);
    parser_.expect("(");
    while (!parser_.accept(")")) {
      const std::string_view name = parser_.take_name();
      Node fallback = parser_.accept("=") ? parser_.expression() : Node{};
      parts.push_back(parser_.node(Kind::keyword, nodes(std::move(fallback)), name));
      if (!parser_.is_at(")")) parser_.expect(",");
    }
    return parts;
  }

  Node macro() {
    const std::string_view name = parser_.take_name();
    std::vector<Node> parts = parameters();
    parts[0] = closed_body("endmacro");
    return parser_.node(Kind::macro, std::move(parts), name);
  }

  Node call_block() {
    std::vector<Node> parts = parser_.is_at("(") ? parameters() : std::vector<Node>(1);
    Node call = parser_.expression();
    if (call.kind != Kind::call) raise("line {}: 'call' needs a call of a macro", call.line);
    parts[0] = closed_body("endcall");
    Node caller = parser_.node(Kind::macro, std::move(parts), parser_.intern("caller"));
    return parser_.node(Kind::call_block, nodes(std::move(caller), std::move(call)));
  }

  ExpressionParser parser_;
  bool is_in_loop_ = false;
};

}  // namespace

void parse_template(std::string_view source, Syntax& syntax) {
  if (source.size() > kMaxTemplateBytes) {
    raise("the template is larger than the limit of {}", format_bytes(kMaxTemplateBytes));
  }
  if (find_invalid_utf8(source)) raise("the template is not UTF-8");
  syntax.root = StatementParser(source, syntax).statements({});
}

}  // namespace grappe::jinja
