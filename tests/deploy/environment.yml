# What the tests of the chart need. They create it themselves.
name: probe-kubernetes
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - etcd
  - bubblewrap
