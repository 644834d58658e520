# Lets an overlay's `images` also rewrite the two variables that name the mover's and PostgreSQL's image.
images:
  - {kind: Deployment, path: spec/template/spec/containers/env/value}
