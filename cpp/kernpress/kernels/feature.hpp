// A function of one column. A map is a list of these. NaN is a missing value.
#pragma once

#include <cmath>

#include "kernpress/kernels/formulas.hpp"
#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

// The hour includes its fraction, and Monday is 0. The day of the year is 31·(month − 1) + day, so
// that a date has the same value in every year.
enum class CalendarField { hour, weekday, day_of_month, day_of_year };

inline double compute_calendar_field(CalendarField field, double seconds) {
  const auto divide = [](double a, double b) { return std::floor(a / b); };
  const double days = divide(seconds, 86400);
  if (field == CalendarField::hour) return (seconds - 86400 * days) / 3600;
  if (field == CalendarField::weekday) return days + 3 - 7 * divide(days + 3, 7);
  // In years that start on 1 March of year 0, a leap day is the last of its year and century
  // (Neri and Schneider, 2023). Both are counted in quarters of a day.
  double quarters = 4 * (days + 719468) + 3;
  quarters = 4 * divide(quarters - 146097 * divide(quarters, 146097), 4) + 3;
  const double since_march = divide(quarters - 1461 * divide(quarters, 1461), 4);
  const double month = divide(5 * since_march + 2, 153);
  const double day = since_march - divide(153 * month + 2, 5) + 1;
  if (field == CalendarField::day_of_month) return day;
  return 31 * (month + 2 - 12 * divide(month + 2, 12)) + day;
}

struct Feature {
  enum class Kind {
    column,    // x itself
    warp,      // piecewise linear, and extrapolated: the value at NaN, m knots, m values
    level,     // 1 where x is this number, else 0
    wave,      // sin(2π(x/period + phase)), and 0 at NaN: period, phase
    calendar,  // a field of a date in seconds since 1970, and −1 at NaN: a CalendarField
  };
  struct Point {
    double value, derivative;
  };

  Kind kind;
  Index column;
  Vector numbers;

  bool is_well_formed() const {
    const Index size = numbers.size();
    if (kind == Kind::calendar) return size == 1 && numbers[0] >= 0 && numbers[0] <= 3;
    return kind == Kind::warp ? size >= 5 && size % 2
                              : size == Index{kind == Kind::level} + 2 * (kind == Kind::wave);
  }

  Point at(double x) const {
    if (kind == Kind::column) return {x, 1};
    if (kind == Kind::level) return {1.0 * (x == numbers[0]), 0};
    if (kind == Kind::calendar) {
      const auto field = CalendarField(numbers[0]);
      if (std::isnan(x)) return {-1, 0};
      return {compute_calendar_field(field, x), field == CalendarField::hour ? 1 / 3600.0 : 0};
    }
    if (std::isnan(x)) return {kind == Kind::warp ? numbers[0] : 0, 0};
    if (kind == Kind::wave) {
      const double turns = x / numbers[0] + numbers[1];
      const double angle = 2 * formulas::kPi * (turns - std::round(turns));
      return {std::sin(angle), 2 * formulas::kPi / numbers[0] * std::cos(angle)};
    }
    const Index m = numbers.size() / 2;
    const double *knots = &numbers[1], *values = knots + m;
    // A bisection without branches, which the rows would make unpredictable.
    Index i = 0;
    for (Index pieces = m - 1; pieces > 1; pieces -= pieces / 2)
      i += knots[i + pieces / 2] <= x ? pieces / 2 : 0;
    const double derivative = (values[i + 1] - values[i]) / (knots[i + 1] - knots[i]);
    return {values[i] + (x - knots[i]) * derivative, derivative};
  }

  // Writes at(x[i]).value for `count` numbers, which fill whole vectors.
  void evaluate(const double* x, Index count, double* values_out) const {
    using V = Lanes<double>;
    if (kind != Kind::warp) {
      for (Index i = 0; i < count; ++i) values_out[i] = at(x[i]).value;
      return;
    }
    // Each piece overwrites the values from its knot on, and the first those of all numbers.
    std::fill_n(values_out, count, numbers[0]);
    const Index m = numbers.size() / 2;
    const double *knots = &numbers[1], *values = knots + m;
    for (Index k = 0; k + 1 < m; ++k) {
      const double derivative = (values[k + 1] - values[k]) / (knots[k + 1] - knots[k]);
      const double knot = knots[k], value = values[k], start = k ? knot : -HUGE_VAL;
      for (Index i = 0; i < count; i += V::width) {
        const V points = V::load(x + i), on_piece = value + (points - knot) * derivative;
        V result = V::load(values_out + i);
        result.v[0] = points.v[0] >= start ? on_piece.v[0] : result.v[0];
        result.store(values_out + i);
      }
    }
  }
};

}  // namespace kernpress
