// The parser uses recursive descent, from the lowest precedence to the highest.

#include "data/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace grappe::jinja {

using NodeKind = Node::Kind;
using LexemeKind = Lexeme::Kind;

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (parser.depth_ == kMaxNesting) {
    raise("line {}: the template is nested deeper than the limit of {}", parser.peek().line,
          kMaxNesting);
  }
  ++parser.depth_;
}

ExpressionParser::ExpressionParser(std::string_view source, Syntax& syntax)
    : lexemes_(split_template(source)), syntax_(syntax) {}

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& taken = peek();
  ++next_;
  return taken;
}

bool ExpressionParser::is_at(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == LexemeKind::name || lexeme.kind == LexemeKind::symbol) &&
         lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!is_at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) raise_unexpected(fmt::format("'{}'", word));
}

std::string_view ExpressionParser::take_name() {
  if (peek().kind != LexemeKind::name) raise_unexpected("a name");
  return intern(take().text);
}

void ExpressionParser::raise_unexpected(std::string_view expected) const {
  std::string found = fmt::format("'{:.40}'", peek().text);
  if (peek().kind == LexemeKind::end_tag) found = "the end of the tag";
  if (peek().kind == LexemeKind::end) found = "the end of the template";
  raise("line {}: expected {}, but found {}", peek().line, expected, found);
}

std::string_view ExpressionParser::intern(std::string_view text) {
  if (const auto known = interned_.find(text); known != interned_.end()) return *known;
  return *interned_.insert(syntax_.texts.emplace_back(text)).first;
}

Node ExpressionParser::node(NodeKind kind, std::vector<Node> children,
                            std::string_view name) const {
  Node made{.kind = kind, .line = peek().line, .name = name, .children = std::move(children)};
  for (const Node& child : made.children) made.height = std::max(made.height, child.height + 1);
  if (made.height > kMaxNesting) {
    raise("line {}: the template is nested deeper than the limit of {}", made.line, kMaxNesting);
  }
  return made;
}

Node ExpressionParser::constant(Value value) const {
  return {.kind = NodeKind::constant, .line = peek().line, .value = std::move(value)};
}

Node ExpressionParser::tuple_of(Node (ExpressionParser::*element)()) {
  Node first = (this->*element)();
  if (!is_at(",")) return first;
  std::vector<Node> items = nodes(std::move(first));
  while (accept(",") && !is_at(")") && peek().kind != LexemeKind::end_tag) {
    items.push_back((this->*element)());
  }
  return node(NodeKind::tuple, std::move(items));
}

Node ExpressionParser::expression() {
  const Nested nested(*this);
  Node value = disjunction();
  while (accept("if")) {
    Node condition = disjunction();
    Node other = accept("else") ? expression() : Node{};
    value = node(NodeKind::choice, nodes(std::move(value), std::move(condition), std::move(other)));
  }
  return value;
}

Node ExpressionParser::disjunction() {
  Node left = conjunction();
  while (accept("or")) left = node(NodeKind::disjunction, nodes(std::move(left), conjunction()));
  return left;
}

Node ExpressionParser::conjunction() {
  Node left = negation();
  while (accept("and")) left = node(NodeKind::conjunction, nodes(std::move(left), negation()));
  return left;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return node(NodeKind::negation, nodes(negation()));
}

Node ExpressionParser::comparison() {
  constexpr std::array kOperators{"==", "!=", "<", "<=", ">", ">=", "in"};
  std::vector<Node> operands = nodes(arithmetic(0));
  while (true) {
    std::string_view name = "not in";
    if (is_at("not") && is_at("in", 1)) {
      next_ += 2;
    } else if (std::ranges::any_of(kOperators, [&](const char* word) { return is_at(word); })) {
      name = intern(take().text);
    } else {
      break;
    }
    operands.push_back(node(NodeKind::keyword, nodes(arithmetic(0)), name));
  }
  if (operands.size() == 1) return std::move(operands[0]);
  return node(NodeKind::comparison, std::move(operands));
}

Node ExpressionParser::arithmetic(size_t level) {
  constexpr std::array<std::array<std::string_view, 4>, 4> kLevels{
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLevels.size()) return with_filters(signed_operand());
  Node left = arithmetic(level + 1);
  while (std::ranges::any_of(kLevels.at(level), [&](auto symbol) { return is_at(symbol); })) {
    const std::string_view name = intern(take().text);
    left = node(NodeKind::binary, nodes(std::move(left), arithmetic(level + 1)), name);
  }
  return left;
}

Node ExpressionParser::signed_operand() {
  if (!is_at("-") && !is_at("+")) return with_postfixes(primary());
  const Nested nested(*this);
  const std::string_view name = intern(take().text);
  return node(NodeKind::sign, nodes(signed_operand()), name);
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(None{});
  if (peek().kind == LexemeKind::name) return node(NodeKind::variable, {}, take_name());
  if (peek().kind == LexemeKind::number) return number();
  if (peek().kind == LexemeKind::string) {
    std::string text;
    while (peek().kind == LexemeKind::string) text += take().text;
    return constant(literal(intern(text)));
  }
  if (accept("[")) return collection(NodeKind::list, "]");
  if (accept("{")) return collection(NodeKind::dict, "}");
  if (!accept("(")) raise_unexpected("a value");
  Node inner = is_at(")") ? node(NodeKind::tuple) : tuple_of(&ExpressionParser::expression);
  expect(")");
  return inner;
}

Node ExpressionParser::number() {
  const std::string& text = peek().text;
  const auto integer = parse_integer(text);
  const auto real =
      text.find_first_of(".eE") != std::string::npos ? parse_number(text) : std::nullopt;
  if (!integer && !real) raise_unexpected("a number that fits 64 bits");
  take();
  return integer ? constant(*integer) : constant(*real);
}

Node ExpressionParser::collection(NodeKind kind, std::string_view end) {
  std::vector<Node> items;
  while (!accept(end)) {
    items.push_back(expression());
    if (kind == NodeKind::dict) {
      expect(":");
      items.push_back(expression());
    }
    if (!is_at(end)) expect(",");
  }
  return node(kind, std::move(items));
}

Node ExpressionParser::with_postfixes(Node subject) {
  while (true) {
    if (accept(".")) {
      subject = peek().kind == LexemeKind::number
                    ? node(NodeKind::item, nodes(std::move(subject), number()))
                    : node(NodeKind::attribute, nodes(std::move(subject)), take_name());
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (is_at("(")) {
      subject = call(NodeKind::call, std::move(subject));
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return is_at(":") || is_at("]") ? Node{} : expression(); };
  std::vector<Node> parts = nodes(std::move(subject), is_at(":") ? Node{} : expression());
  if (accept(":")) {
    parts.push_back(bound());
    parts.push_back(accept(":") ? bound() : Node{});
  }
  expect("]");
  const NodeKind kind = parts.size() == 2 ? NodeKind::item : NodeKind::slice;
  return node(kind, std::move(parts));
}

Node ExpressionParser::with_filters(Node subject) {
  while (is_at("|") || is_at("is")) {
    subject = take().text == "|" ? filter(std::move(subject)) : test(std::move(subject));
  }
  return subject;
}

Node ExpressionParser::filter(Node subject) {
  return call(NodeKind::filter, std::move(subject), take_name());
}

Node ExpressionParser::test(Node subject) {
  const bool is_negated = accept("not");
  const std::string_view name = take_name();
  // As in `x is divisibleby 3`.
  const bool has_bare_argument =
      peek().kind == LexemeKind::string || peek().kind == LexemeKind::number || is_at("[") ||
      is_at("{") ||
      (peek().kind == LexemeKind::name && !is_at("else") && !is_at("or") && !is_at("and"));
  Node tested = has_bare_argument ? node(NodeKind::test,
                                         nodes(std::move(subject), with_postfixes(primary())), name)
                                  : call(NodeKind::test, std::move(subject), name);
  return is_negated ? node(NodeKind::negation, nodes(std::move(tested))) : std::move(tested);
}

Node ExpressionParser::call(NodeKind kind, Node subject, std::string_view name) {
  std::vector<Node> parts = nodes(std::move(subject));
  if (!accept("(")) return node(kind, std::move(parts), name);
  while (!accept(")")) {
    if (peek().kind == LexemeKind::name && is_at("=", 1)) {
      const std::string_view keyword = take_name();
      take();
      parts.push_back(node(NodeKind::keyword, nodes(expression()), keyword));
    } else if (accept("**")) {
      parts.push_back(node(NodeKind::unpacking, nodes(expression()), "**"));
    } else if (accept("*")) {
      parts.push_back(node(NodeKind::unpacking, nodes(expression()), "*"));
    } else {
      parts.push_back(expression());
    }
    if (!is_at(")")) expect(",");
  }
  return node(kind, std::move(parts), name);
}

}  // namespace grappe::jinja
