// Parses Jinja's expressions with Jinja's precedence, in which a filter binds tighter than any
// operator.
#pragma once

#include <initializer_list>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "data/jinja/lexer.h"
#include "data/jinja/syntax.h"

namespace grappe::jinja {

class ExpressionParser {
 public:
  // Counts one level of recursion while it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  ExpressionParser(std::string_view source, Syntax& syntax);

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  bool is_at(std::string_view word, size_t ahead = 0) const;  // a name or a symbol
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string_view take_name();
  [[noreturn]] void raise_unexpected(std::string_view expected) const;

  std::string_view intern(std::string_view text);
  Node node(Node::Kind kind, std::vector<Node> children = {}, std::string_view name = {}) const;
  Node constant(Value value) const;

  Node expression();
  Node disjunction();                                  // an expression without `if`
  Node tuple_of(Node (ExpressionParser::*element)());  // or the only element, if no comma follows
  Node primary();
  Node filter(Node subject);  // after the `|`

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node signed_operand();
  Node with_postfixes(Node subject);
  Node with_filters(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  Node call(Node::Kind kind, Node subject, std::string_view name = {});
  Node number();
  Node collection(Node::Kind kind, std::string_view end);

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int depth_ = 0;
  Syntax& syntax_;
  std::unordered_set<std::string_view> interned_;
};

// An initializer list would copy whole trees.
template <class... Nodes>
std::vector<Node> nodes(Nodes... each) {
  std::vector<Node> all;
  (all.push_back(std::move(each)), ...);
  return all;
}

}  // namespace grappe::jinja
