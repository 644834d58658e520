# The chart's values on the local cluster, which has the images that `make images` builds.
image: {repository: localhost/shardwright/operator, tag: dev, pullPolicy: Never}
postgresImage: {repository: localhost/shardwright/postgres, tag: dev}
