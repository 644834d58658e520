apiVersion: v1
kind: Namespace
metadata:
  name: shardwright-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
