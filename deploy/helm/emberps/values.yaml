# Built from deploy/Dockerfile, and pushed where the cluster can pull it.
image: emberps:0.2.0
imagePullSecrets: []
clusterDomain: cluster.local
# This takes IPv4 and IPv6. On nodes whose kernel has no IPv6 at all, give 0.0.0.0.
listenHost: "[::]"

# Give tlsSecret with tokenSecret or mutualTls, or else insecure.
access:
  # A Secret with tls.crt, tls.key and ca.crt, for *.RELEASE.NAMESPACE.svc.CLUSTER_DOMAIN. Under etcd it should also be
  # for RELEASE-members.NAMESPACE.svc.CLUSTER_DOMAIN.
  tlsSecret: ""
  # Clients must show a certificate of that CA. The chart's own pods show tlsSecret's.
  mutualTls: false
  # A Secret with the keys token (full access) and read-token.
  tokenSecret: ""
  # Whoever reaches a pod can read and change every table.
  insecure: false

# A ReadWriteMany claim, which all servers share. Several servers cannot save without it.
checkpointClaim: ""
# Further group ids for every pod. A server starts only if uid 7164, or one of these, may write to checkpointClaim.
supplementalGroups: []

servers:
  # The number of shards. Under etcd, a new count starts new servers beside the old, for `ps_ctl rescale`. Without etcd
  # it is fixed, since each volume records its shard.
  count: 2
  # Further members of each shard, on other nodes, with the settings below. They need `etcd` and checkpointClaim.
  standbys: 0
  # Changes wait while fewer of a shard's members are in sync, counting the primary.
  minCopies: 1
  # With standbys, a deleted pod runs on for at most this long, until the other members of its shard are ready.
  turnWaitSeconds: 600
  cacheMb: 1024
  journalMb: 8192
  durability: journal
  # A checkpoint that fills the empty volumes of the release's first servers.
  restore: ""
  extraArgs: []
  storage: 32Gi
  storageClass: ""
  # A stop writes the whole cache back. One that is cut short leaves the journal to replay.
  terminationGracePeriodSeconds: 600
  # Without a request for memory, a pod asks for its limit. That is by default cacheMb and 640 MB, which covers a flood
  # of TLS connections. The page cache counts too, so raise limits.memory for tables that are larger than the cache.
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Give `endpoints` or `own.enabled`, and the servers run under etcd.
etcd:
  # The cluster's name in etcd, by default NAMESPACE.RELEASE. Fixed for a release, since each volume records it.
  cluster: ""
  # HOST:PORT of each member of your etcd. The next four keys are for that etcd only.
  endpoints: []
  # A Secret with ca.crt, which vouches for etcd.
  tlsSecret: ""
  # The servers show tls.crt and tls.key of that Secret.
  mutualTls: false
  user: ""
  # A Secret with the key password.
  passwordSecret: ""
  # An etcd in this release. With access.tlsSecret it uses that certificate, and admits only those of its CA.
  own:
    enabled: false
    # 1, 3 or 5, each on a node of its own. Fixed for a release.
    replicas: 3
    image: gcr.io/etcd-development/etcd:v3.6.7
    extraArgs: []
    storage: 2Gi
    storageClass: ""
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    nodeSelector: {}
    tolerations: []
    affinity: {}

# What runs already, for a Helm that cannot see the cluster: `helm template`, or Argo CD. Otherwise it is not read.
offline:
  # The servers.count that the release was first installed with. It is needed under etcd, and never changes.
  firstCount: 0
  # Each count that has servers, servers.count among them. By default only firstCount.
  counts: []

# Read-only copies. They take the keys of `servers` from cacheMb on, except restore, and default to their values.
followers:
  # Of each server.
  copies: 0

workers:
  count: 0
  # Names the Job and Ember's job. A Job cannot change, so give each run a new name.
  job: train
  # By default the servers' image.
  image: ""
  command: [ps_train]
  # How often each rank may be started again after a failure. Evictions do not count.
  restarts: 3
  env: []
  volumes: []
  volumeMounts: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
