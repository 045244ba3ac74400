#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/passes/buckets.hpp"
#include "kernpress/passes/compact_row.hpp"
#include "reference.hpp"

namespace kernpress::test {

constexpr Precision kPrecisions[] = {Precision::float32, Precision::float64};

TEST(Passes, ProductsMatchDense) {
  // Seven outputs take each of the groups of four, two and one; the rows take two tasks.
  Problem problem(2101, 7);
  problem.weights[4] = 0;
  const LocalRows rows = problem.rows();
  const Landmarks landmarks = problem.first(67);
  const Matrix a = problem.design(landmarks), coefficients = random_matrix(68, 7, 4);
  const Matrix fitted = times(a, coefficients);
  const Indices outputs = {6, 5, 4, 3, 2, 1, 0};
  Matrix u = fitted;
  for (Index j = 0; j < 7; ++j) u.col(j) -= problem.y.col(outputs[j]);

  for (Precision precision : kPrecisions) {
    const double tolerance = rounding(precision);
    EXPECT_LT(error(rows.predict(landmarks, coefficients, precision), fitted), tolerance);
    const NormalProduct gradient = rows.normal_product(landmarks, coefficients, outputs, precision);
    EXPECT_LT(error(gradient.product, problem.inner(a, u)), tolerance);
    EXPECT_LT(error(gradient.squares, problem.inner(u, u).diagonal()), tolerance);
    const NormalProduct plain = rows.normal_product(landmarks, coefficients, {}, precision);
    EXPECT_LT(error(plain.product, problem.inner(a, fitted)), tolerance);
  }
}

TEST(Passes, CompactRowsAreWithinHalfASpacing) {
  constexpr Index kWidth = 128;
  const Matrix random = random_matrix(kWidth, 1, 5);
  for (double scale : {0.0, 1e-20, 1.0, 1e8}) {
    std::vector<float> values(kWidth), decoded(kWidth), row(CompactRow::compute_stride(kWidth));
    for (Index j = 0; j < kWidth; ++j) values[j] = scale * random(j, 0);
    CompactRow::encode(values.data(), kWidth, 4090, row.data());
    CompactRow::decode(row.data(), kWidth, 4090, decoded.data());
    const auto [low, high] = std::minmax_element(values.begin(), values.end());
    const double rounding = 4 * std::numeric_limits<float>::epsilon();
    for (Index j = 0; j < kWidth; ++j)
      EXPECT_LE(std::abs(decoded[j] - values[j]), (*high - *low) * (0.5 / 65535 + rounding));
  }
}

TEST(Passes, NormalMatrixMatchesTheDenseSketch) {
  // The last has too many landmarks for each task to keep a sum of its own.
  const Index shapes[][3] = {{501, 37, 501}, {501, 37, 110}, {800, 771, 20}};
  for (const auto& [n, s, count] : shapes) {
    SCOPED_TRACE(testing::Message() << s << " landmarks, " << count << " buckets");
    const Problem problem(n, 2);
    const Table table = problem.table();
    const Landmarks landmarks = problem.first(s);
    const BucketRows listed = Buckets(table, landmarks, count, 5).list(0, count);
    Matrix sketch = Matrix::Zero(count, n), sides = Matrix::Ones(n, 3);
    for (Index bucket = 0, i = 0; bucket < count; ++bucket) {
      for (; i < listed.ends[bucket]; ++i) sketch(bucket, listed.rows[i]) = listed.factors[i];
    }
    sides.rightCols(2) = Matrix(problem.y);
    const Matrix f = times(sketch, problem.design(landmarks));
    const Matrix square = times(transposed(f), f).topLeftCorner(s, s);
    const Matrix border = times(transposed(f), times(sketch, sides));

    for (Precision precision : kPrecisions) {
      const auto normal = problem.rows().normal_matrix(landmarks, {count, 5, precision, nullptr});
      EXPECT_LT(error(lower(LocalSquare::of(normal.matrix)), lower(square)), rounding(precision));
      EXPECT_LT(error(normal.border, border), rounding(precision));
    }
  }
}

TEST(Passes, WhiteningMatchesDense) {
  const Index n = 203, s = 37;
  const Problem problem(n, 1);
  const LocalRows rows = problem.rows();
  const Landmarks landmarks = problem.first(s);
  const LocalAlgebra algebra;
  const Square gram = rows.gram(landmarks), factor = algebra.factor(gram, 0, {}, Vector::Ones(s));
  const Matrix c = problem.design(landmarks).leftCols(s);
  const Matrix f = transposed(algebra.solve_root(factor, transposed(c), false));
  const NormalMatrix normal = rows.normal_matrix(landmarks, {n, 0, Precision::float64, factor});

  const double tolerance = rounding(Precision::float64);
  EXPECT_LT(error(LocalSquare::of(gram), c.topRows(s)), tolerance);
  EXPECT_LT(error(rows.whitened_norms(landmarks, factor), times(f, transposed(f)).diagonal()),
            tolerance);
  EXPECT_LT(error(lower(LocalSquare::of(normal.matrix)), lower(problem.inner(f, f))), tolerance);
}

TEST(Passes, SubsetsCompose) {
  const Problem problem(20, 1);
  const auto part = problem.rows().subset({3, 17, 8})->subset({2, 0});
  EXPECT_EQ(part->gather({0, 1}).rows, (Indices{8, 3}));
  EXPECT_EQ(part->weights()[0], problem.weights[8]);
  EXPECT_EQ(part->targets()(1, 0), problem.y(3, 0));
  EXPECT_THROW(part->gather({2}), std::out_of_range);
}

TEST(SketchBuckets, HoldEveryWeightedRowExactlyOnce) {
  const Index n = 103;
  Problem problem(n, 1);
  problem.weights[50] = 0;
  Table part = problem.table();
  part.selection = std::make_shared<Indices>(Indices{90, 2, 50, 7, 61, 33, 4});
  for (const Table& table : {problem.table(), part}) {
    std::vector<int> expected(n);
    for (Index i = 0; i < table.size(); ++i) expected[table.source_row(i)] = 1;
    expected[50] = 0;
    for (const Landmarks& landmarks : {problem.first(12), Landmarks{problem.first(12).points}}) {
      for (Index count : {1, 5, 24, 102, 103, 500}) {
        const Buckets buckets(table, landmarks, count, 9);
        std::vector<int> seen(n);
        for (Index first = 0; first < buckets.count(); first += 4) {
          const BucketRows listed =
              buckets.list(first, std::min<Index>(4, buckets.count() - first));
          for (std::size_t i = 0; i < listed.rows.size(); ++i) {
            ++seen[listed.rows[i]];
            EXPECT_EQ(std::abs(listed.factors[i]), std::sqrt(problem.weights[listed.rows[i]]));
          }
        }
        EXPECT_EQ(seen, expected) << count << " buckets";
      }
    }
  }
}

}  // namespace kernpress::test
