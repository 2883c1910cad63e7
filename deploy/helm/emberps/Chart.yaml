apiVersion: v2
name: emberps
description: A parameter server for large embedding tables
version: 0.2.0
appVersion: 0.2.0
# Pods learn their shard from the pod-index label, and workers are retried one by one.
kubeVersion: ">=1.29.0-0"
