license:
  key: hush-licence
imagePullSecrets: harbor
resources:
  name: example.com/vgpu
controller:
  password: hush-password
  token: hush-token
  enableQuota: true
server:
  net: ens5
  vgpus: 8
  cudaVersion: "10.1"
