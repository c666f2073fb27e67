# Values for several servers and workers. The three Secrets must exist before you install.
keys:
  existingSecret: chartwise-keys
database:
  existingSecret: chartwise-database
artifacts:
  url: s3://my-bucket/chartwise
  existingSecret: chartwise-s3
server:
  replicas: 2
worker:
  replicas: 1
