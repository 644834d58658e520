# Installs the operator with images from your registry: edit the names, then `kubectl apply -k` this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
images:
  - {name: shardwright/operator, newName: registry.example.com/shardwright/operator, newTag: 0.1.0}
  - {name: shardwright/postgres, newName: registry.example.com/shardwright/postgres, newTag: 0.1.0}
