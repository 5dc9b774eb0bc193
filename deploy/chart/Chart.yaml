apiVersion: v2
name: probe
description: Finds the operator that computes wrong numbers while PyTorch trains
type: application
version: 0.1.0
appVersion: 0.1.0
# A server learns its number from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
