//! A local Kubernetes control plane and a simulated cloud, for demos and tests.
