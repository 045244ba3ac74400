"""Fit the diabetes data of scikit-learn, as a raw table with text and missing values."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from kernpress import KernelRegressor

data = load_diabetes(scaled=False)
table = data.data.astype(object)  # a pandas, polars or Arrow frame works the same way
table[:, 1] = np.where(table[:, 1] == 1, "group A", "group B")
table[::10, 3] = None

X, X_new, y, y_new = train_test_split(table, data.target, random_state=1)
model = KernelRegressor(random_state=0).fit(X, y)
print(f"Mean error on new patients: {np.abs(y_new - model.predict(X_new)).mean():.0f}")
print(f"When guessing the mean:     {np.abs(y_new - y.mean()).mean():.0f}")
print(f"R² on new rows: {model.score(X_new, y_new):.2f}")
shares = sorted(zip(model.feature_importances_, data.feature_names, strict=True), reverse=True)
print("Columns that count most:", ", ".join(f"{name} {share:.0%}" for share, name in shares[:3]))
