"""The Falkon algorithm in tiled PyTorch. This is our own baseline, not the Falkon library.

It follows Rudi, Carratino and Rosasco (2017): uniform landmarks, and conjugate gradients on the
normal equations, preconditioned by two Cholesky factors of the landmarks' Gram matrix. The RBF
kernel is computed in tiles by one matrix product and an exponential in place. Each tile is made
once an iteration and serves both of its products. Sums and factors are float64.
"""

import torch

# Entries in a tile: on an H100, no size from 2**22 up was over 2% quicker.
TILE_ENTRIES = 2**30


class TiledFalkon:
    def __init__(self, landmarks, gamma, alpha, dtype=torch.float32):
        self.gamma, self.alpha, self.dtype = gamma, alpha, dtype
        self.landmarks = torch.as_tensor(landmarks, device="cuda").double()

    def sides(self, X, dtype):
        """Two extra columns carry the squared norms, so one product gives the whole exponent."""
        X, Z = X.to(dtype), self.landmarks.to(dtype)
        # cuBLAS is quickest on a multiple of 8 columns.
        padding = (0, -(X.shape[1] + 2) % 8)
        left = torch.column_stack([X, X.square().sum(1), torch.ones_like(X[:, 0])])
        right = torch.column_stack([2 * Z, -torch.ones_like(Z[:, 0]), -Z.square().sum(1)])
        return (torch.nn.functional.pad(side, padding) for side in (left, self.gamma * right))

    def tiles(self, left, right):
        size = min(TILE_ENTRIES // len(right), len(left))
        buffer = right.new_empty((size, len(right)))
        for start in range(0, len(left), size):
            block = left[start : start + size]
            yield (
                slice(start, start + size),
                torch.mm(block, right.T, out=buffer[: len(block)]).exp_(),
            )

    def iterates(self, X, y):
        """Yield the coefficients after each iteration."""
        X, y = (torch.as_tensor(array, device="cuda") for array in (X, y))
        n, s = len(X), len(self.landmarks)
        left, right = self.sides(X, self.dtype)
        y = y.to(self.dtype)

        own, other = self.sides(self.landmarks, torch.float64)
        gram = (own @ other.T).exp_()
        gram.diagonal().add_(s * torch.finfo(torch.float64).eps)
        T = torch.linalg.cholesky(gram, upper=True)
        inner = T @ T.T * (n / s)
        inner.diagonal().add_(self.alpha)
        A = torch.linalg.cholesky(inner, upper=True)
        del gram, inner

        def solve(factor, v, transposed=False):
            factor = factor.T if transposed else factor
            return torch.linalg.solve_triangular(factor, v[:, None], upper=not transposed)[:, 0]

        def pulled_back(residuals):
            total = torch.zeros(s, dtype=torch.float64, device="cuda")
            for rows, tile in self.tiles(left, right):
                total += residuals(rows, tile) @ tile
            return solve(T, total, transposed=True)

        def apply(v):
            v = solve(A, v)
            a = solve(T, v).to(self.dtype)
            return solve(A, pulled_back(lambda _, tile: tile @ a) + self.alpha * v, transposed=True)

        residual = solve(A, pulled_back(lambda rows, _: y[rows]), transposed=True)
        x, direction = torch.zeros_like(residual), residual
        while True:
            image, squares = apply(direction), residual @ residual
            step = squares / (direction @ image)
            x, residual = x + step * direction, residual - step * image
            direction = residual + (residual @ residual) / squares * direction
            yield solve(T, solve(A, x))

    def predict(self, X, coefficients):
        sides = self.sides(torch.as_tensor(X, device="cuda"), torch.float64)
        return torch.cat([tile @ coefficients for _, tile in self.tiles(*sides)]).cpu().numpy()
