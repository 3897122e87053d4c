apiVersion: v2
name: gpupool
description: Share NVIDIA cards between pods, by memory and compute
type: application
version: 0.2.0
appVersion: 0.2.0
# "-0" admits vendor suffixes such as v1.31.4-eks-2d5f260.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, scheduling]
annotations:
  artifacthub.io/license: Apache-2.0
  catalog.cattle.io/display-name: gpupool
  catalog.cattle.io/namespace: gpupool-system
  catalog.cattle.io/release-name: gpupool
  catalog.cattle.io/os: linux
  catalog.cattle.io/kube-version: ">=1.30.0-0"
  charts.openshift.io/name: gpupool
