// The base of abstract classes. It forbids copies and provides a virtual destructor.
#pragma once

namespace grappe {

// Use it as `class Foo : public Interface<Foo>`.
template <class Derived>
class Interface {
 public:
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;

 private:
  Interface() = default;
  friend Derived;
};

}  // namespace grappe
