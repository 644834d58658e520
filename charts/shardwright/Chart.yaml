apiVersion: v2
name: shardwright
description: A Kubernetes operator that runs sharded PostgreSQL and reshards it online
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [postgresql, sharding, operator]
