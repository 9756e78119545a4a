// Renders a parsed template once, by walking its syntax tree. Statements are in renderer.cc, and
// expressions in evaluation.cc.
#pragma once

#include <ctime>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "data/jinja/builtins.h"
#include "data/jinja/syntax.h"
#include "data/jinja/template.h"

namespace grappe::jinja {

constexpr int kMaxCallDepth = 1000;     // of nodes that are being evaluated, through all macros
constexpr int64_t kMaxRange = 100'000;  // as in jinja2's sandbox

class Renderer {
 public:
  Renderer(const Members& variables, const std::tm& now) : variables_(variables), now_(now) {}

  Rendering render(const Node& root) &&;

 private:
  enum class Flow { next, leave_loop, next_iteration };

  // Each loop iteration and each macro call has a scope. It is the innermost one while it lives.
  class Scope {
   public:
    Scope(Renderer& renderer, const Scope* outer);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { renderer_.scope_ = caller; }

    const Scope* const outer;  // where other names are looked up
    Scope* const caller;       // the innermost before this one
    const int64_t serial;
    std::vector<std::pair<const char*, Value>> variables;  // keyed by the interned name's address

   private:
    Renderer& renderer_;
  };

  // Counts a node against the limits while it is evaluated.
  class Visit {
   public:
    Visit(Renderer& renderer, const Node& node);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --renderer_.depth_; }

   private:
    Renderer& renderer_;
  };

  Flow execute(const Node& node);
  Flow execute_loop(const Node& node);
  Flow execute_with(const Node& node);
  void execute_generation(const Node& node);
  void write(const Value& value);
  Value capture(const Node& body);
  void assign(const Node& target, Value value);
  void define(std::string_view name, Value value);
  Value look_up(std::string_view name);
  Value call_macro(const Macro& macro, const Arguments& arguments, const Node* caller = nullptr);

  Value evaluate(const Node& node);
  Value evaluate_collection(const Node& node);
  Value evaluate_subscript(const Node& node);
  Value evaluate_operator(const Node& node);
  Value evaluate_comparison(const Node& node);
  Value evaluate_call(const Node& node);
  Arguments evaluate_arguments(const Node& call);
  Value call_global(std::string_view name, const Arguments& arguments);

  const Members& variables_;
  const std::tm& now_;
  Rendering rendering_;
  std::string* output_ = &rendering_.text;
  std::deque<Members> namespaces_;
  Budget budget_;
  Scope* scope_ = nullptr;
  int64_t scopes_made_ = 0;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace grappe::jinja
