// An IExprBuilder for shapes that are known, so that every expression is a constant.
#pragma once

#include <algorithm>
#include <deque>

#include "tensorrt/versions.h"

namespace plugbench::tensorrt {

// TensorRT's classes forward to an implementation, and here each object is its own. The methods
// that came with version 10 have no `override`, so that they are harmless before it.
class Constant final : public nv::IDimensionExpr {
 public:
  explicit Constant(Dim value) : body_(value) { mImpl = &body_; }

 private:
  struct Body final : nv::apiv::VDimensionExpr {
    explicit Body(Dim value) : value(value) {}
    bool isConstant() const { return true; }
    Dim getConstantValue() const { return value; }
    bool isSizeTensor() const { return false; }

    Dim value;
  } body_;
};

class Expressions final : public nv::IExprBuilder {
 public:
  Expressions() { mImpl = &body_; }

  nv::DimsExprs of(nv::Dims const& dims) {
    nv::DimsExprs expressions{dims.nbDims, {}};
    for (int axis = 0; axis < dims.nbDims; ++axis) expressions.d[axis] = constant(dims.d[axis]);
    return expressions;
  }

  // Of rank -1 if the expressions are not valid.
  static nv::Dims value_of(nv::DimsExprs const& expressions) {
    nv::Dims dims{};
    dims.nbDims = expressions.nbDims > nv::Dims::MAX_DIMS ? -1 : expressions.nbDims;
    for (int axis = 0; axis < dims.nbDims; ++axis) {
      if (expressions.d[axis]) {
        dims.d[axis] = expressions.d[axis]->getConstantValue();
      } else {
        dims.nbDims = -1;
      }
    }
    return dims;
  }

 private:
  static Dim apply(nv::DimensionOperation operation, Dim a, Dim b) {
    using Operation = nv::DimensionOperation;
    switch (operation) {
      case Operation::kSUM:
        return a + b;
      case Operation::kPROD:
        return a * b;
      case Operation::kMAX:
        return std::max(a, b);
      case Operation::kMIN:
        return std::min(a, b);
      case Operation::kSUB:
        return a - b;
      case Operation::kEQUAL:
        return a == b;
      case Operation::kLESS:
        return a < b;
      case Operation::kFLOOR_DIV:
        return b == 0 ? -1 : a / b - (a % b != 0 && (a < 0) != (b < 0));
      case Operation::kCEIL_DIV:
        return b == 0 ? -1 : a / b + (a % b != 0 && (a < 0) == (b < 0));
    }
    return -1;
  }

  struct Body final : nv::apiv::VExprBuilder {
    nv::IDimensionExpr const* constant(Dim value) { return &made.emplace_back(value); }

    nv::IDimensionExpr const* operation(nv::DimensionOperation operation,
                                        nv::IDimensionExpr const& a, nv::IDimensionExpr const& b) {
      return constant(apply(operation, a.getConstantValue(), b.getConstantValue()));
    }

    // A buffer must hold the most that the plugin may write.
    nv::IDimensionExpr const* declareSizeTensor(int32_t, nv::IDimensionExpr const&,
                                                nv::IDimensionExpr const& most) {
      return &most;
    }

    std::deque<Constant> made;
  } body_;
};

}  // namespace plugbench::tensorrt
