// Every kernel's formula. This header includes nothing, so that any compiler can use it with any
// number type V that converts from double and has + − × ÷, sqrt, min, max, and
//   half_power(x) = 2⁻ˣ for x ≥ 0,    versine_angle(u) = arccos(1 − u) for 0 ≤ u ≤ 2.
//
// A kernel is value(m) of a measure m between two rows, with derivative(m) = d value/dm. Column j
// enters m with the weight gamma_j × scale, where the scale folds in the formula's constants and
// makes exponents base 2.
#pragma once

namespace kernpress::formulas {

enum class Measure {
  squared_distance,   // Σ w (x − z)²
  absolute_distance,  // Σ w |x − z|
  inner_product,      // Σ w x z
  ball_product,       // the same, with longer rows shortened to length 1
  // The squared distance of the rows' directions; value(m) is then multiplied by their lengths.
  // It equals 2 − 2·cosine, but keeps its digits where arccos needs them.
  squared_chord,
  relative_distance,  // Σ w |x − z| / Σ w (|x| + |z|), and 0 between rows of zeros
};

struct Shape {
  int degree = 3;
  double coef0 = 1;
  int depth = 1;
};

constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453, kPi = 3.141592653589793;
// Where a kernel has a kink its derivative in m is infinite. Distances are floored at this, so that
// the derivative stays finite and the gradient at a landmark itself comes out as zero.
constexpr double kKink = 1e-15;

struct Rbf {
  static constexpr const char* name = "rbf";
  static constexpr Measure measure = Measure::squared_distance;
  static constexpr double scale = kLog2E;
  template <class V>
  static V value(V m, const Shape&) {
    return half_power(m);
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    return -kLn2 * half_power(m);
  }
};

struct Matern12 {
  static constexpr const char* name = "matern12";
  static constexpr Measure measure = Measure::squared_distance;
  static constexpr double scale = kLog2E * kLog2E;
  // The square root turns an error of 1e-16 in m near zero into 1e-8.
  static constexpr bool needs_differences = true;
  template <class V>
  static V value(V m, const Shape&) {
    return half_power(sqrt(m));
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    const V u = sqrt(m);
    return -kLn2 / 2 * half_power(u) / max(u, V(kKink));
  }
};

// (1 + a)·exp(−a), a = √3·r
struct Matern32 {
  static constexpr const char* name = "matern32";
  static constexpr Measure measure = Measure::squared_distance;
  static constexpr double scale = 3 * kLog2E * kLog2E;
  template <class V>
  static V value(V m, const Shape&) {
    const V u = sqrt(m);
    return (1 + kLn2 * u) * half_power(u);
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    return -kLn2 * kLn2 / 2 * half_power(sqrt(m));
  }
};

// (1 + a + a²/3)·exp(−a), a = √5·r
struct Matern52 {
  static constexpr const char* name = "matern52";
  static constexpr Measure measure = Measure::squared_distance;
  static constexpr double scale = 5 * kLog2E * kLog2E;
  template <class V>
  static V value(V m, const Shape&) {
    const V u = sqrt(m);
    return (1 + kLn2 * u + kLn2 * kLn2 / 3 * m) * half_power(u);
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    const V u = sqrt(m);
    return -kLn2 * kLn2 / 6 * (1 + kLn2 * u) * half_power(u);
  }
};

struct Laplacian {
  static constexpr const char* name = "laplacian";
  static constexpr Measure measure = Measure::absolute_distance;
  static constexpr double scale = kLog2E;
  template <class V>
  static V value(V m, const Shape&) {
    return half_power(m);
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    return -kLn2 * half_power(m);
  }
};

struct Linear {
  static constexpr const char* name = "linear";
  static constexpr Measure measure = Measure::inner_product;
  static constexpr double scale = 1;
  template <class V>
  static V value(V t, const Shape&) {
    return t;
  }
  template <class V>
  static V derivative(V, const Shape&) {
    return 1;
  }
};

struct Polynomial {
  static constexpr const char* name = "polynomial";
  static constexpr Measure measure = Measure::inner_product;
  static constexpr double scale = 1;
  template <class V>
  static V value(V t, const Shape& shape) {
    const V base = t + shape.coef0;
    V power = base;
    for (int i = 1; i < shape.degree; ++i) power = power * base;
    return power;
  }
  template <class V>
  static V derivative(V t, const Shape& shape) {
    V power = shape.degree;
    for (int i = 1; i < shape.degree; ++i) power = power * (t + shape.coef0);
    return power;
  }
};

// 1 + t + … + t^degree
struct Multinomial {
  static constexpr const char* name = "multinomial";
  static constexpr Measure measure = Measure::ball_product;
  static constexpr double scale = 1;
  template <class V>
  static V value(V t, const Shape& shape) {
    V sum = 1;
    for (int i = 0; i < shape.degree; ++i) sum = sum * t + 1;
    return sum;
  }
  template <class V>
  static V derivative(V t, const Shape& shape) {
    V sum = 0;
    for (int i = shape.degree; i > 0; --i) sum = sum * t + i;
    return sum;
  }
};

// t ← 1/(2 − t), `depth` times, in closed form.
struct Composed {
  static constexpr const char* name = "composed";
  static constexpr Measure measure = Measure::ball_product;
  static constexpr double scale = 1;
  template <class V>
  static V value(V t, const Shape& shape) {
    const V complement = 1 - t;
    return (1 + (shape.depth - 1) * complement) / (1 + shape.depth * complement);
  }
  template <class V>
  static V derivative(V t, const Shape& shape) {
    const V below = 1 + shape.depth * (1 - t);
    return 1 / (below * below);
  }
};

// An infinitely wide ReLU layer: maps versine = 1 − cos θ of its inputs to that of its outputs, and
// returns the derivative of that map, 1 − θ/π.
template <class V>
V relu_layer(V& versine) {
  versine = min(max(versine, V(0)), V(2));
  const V turn = versine_angle(versine) * (1 / kPi);
  versine = versine + turn * (1 - versine) - sqrt(versine * (2 - versine)) * (1 / kPi);
  return 1 - turn;
}

struct Arccos {
  static constexpr const char* name = "arccos";
  static constexpr Measure measure = Measure::squared_chord;
  static constexpr double scale = 1;
  template <class V>
  static V value(V m, const Shape& shape) {
    V versine = 0.5 * m;
    for (int i = 0; i < shape.depth; ++i) relu_layer(versine);
    return 1 - versine;
  }
  template <class V>
  static V derivative(V m, const Shape& shape) {
    V versine = 0.5 * m, product = -0.5;
    for (int i = 0; i < shape.depth; ++i) product = product * relu_layer(versine);
    return product;
  }
};

struct Ntk {
  static constexpr const char* name = "ntk";
  static constexpr Measure measure = Measure::squared_chord;
  static constexpr double scale = 1;
  template <class V>
  static V value(V m, const Shape& shape) {
    V versine = 0.5 * m, tangent = 1 - versine;
    for (int i = 0; i < shape.depth; ++i) {
      const V layer = relu_layer(versine);
      tangent = 1 - versine + tangent * layer;
    }
    return tangent;
  }
  template <class V>
  static V derivative(V m, const Shape& shape) {
    V versine = 0.5 * m, tangent = 1 - versine, versine_derivative = 0.5, tangent_derivative = -0.5;
    for (int i = 0; i < shape.depth; ++i) {
      const V sine = sqrt(max(versine * (2 - versine), V(kKink * kKink)));
      const V layer = relu_layer(versine);
      tangent_derivative = (tangent_derivative - versine_derivative) * layer -
                           tangent * versine_derivative / (kPi * sine);
      versine_derivative = versine_derivative * layer;
      tangent = 1 - versine + tangent * layer;
    }
    return tangent_derivative;
  }
};

// Σ min(x, z) / Σ max(x, z), where a column's negative values count as a column of their own.
struct Tanimoto {
  static constexpr const char* name = "tanimoto";
  static constexpr Measure measure = Measure::relative_distance;
  static constexpr double scale = 1;
  template <class V>
  static V value(V m, const Shape&) {
    return (1 - m) / (1 + m);
  }
  template <class V>
  static V derivative(V m, const Shape&) {
    return -2 / ((1 + m) * (1 + m));
  }
};

template <class... Formulas>
struct List {};

using All = List<Rbf, Matern12, Matern32, Matern52, Laplacian, Linear, Polynomial, Multinomial,
                 Composed, Arccos, Ntk, Tanimoto>;

}  // namespace kernpress::formulas
