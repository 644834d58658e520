# The CRDs and the operator, managing all namespaces. No image is published, so use this from an
# overlay that names yours, such as ../examples/own-registry.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - operator.yaml
configurations:
  - images.yaml
