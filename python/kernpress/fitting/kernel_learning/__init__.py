"""Learns a kernel's hyperparameters and the noise variance, as a Gaussian process does.

The objective is the marginal likelihood times a log-normal prior (a MAP estimate). `alpha` is the
noise variance in units of the kernel, and `gamma` is an inverse (squared) length scale.

The entry point is `selection.select_kernel`, which runs these steps:

1. `candidates` lists the kernels that the configuration allows, each as a `prior.Prior`. They come
   from `default_kernel` (kernel="auto"), `binding` (a named or composed kernel) or `sparse`, and
   read the features that `feature_builder` chooses for each column.
2. `learner` optimises them: by L-BFGS on a small sample, and by Adam on minibatches of a large one.
3. `simplification` converts the best one to a form that is cheaper to evaluate and store.
"""
