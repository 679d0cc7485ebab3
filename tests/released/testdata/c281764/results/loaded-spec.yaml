version: 1
name: site
revision: 3
platforms:
    - qemu
    - metal
    - aws
sources: build
kubernetes:
    version: 1.36.3
    binaries: ""
    podCIDR: 172.20.0.0/16
    serviceCIDR: 172.21.0.0/20
    nodeCIDR: 192.0.2.0/24
    nodeMaskSize: 25
    dns:
        address: 172.21.0.53
        domain: site.test
        upstreams:
            - 192.0.2.53
    policies: []
    nodeLabels:
        site.test/rack: a1
    nodeTaints:
        - taint:
            key: dedicated
            value: edge
            effect: NoSchedule
            timeadded: null
    apiServerNames:
        - api.site.test
        - 192.0.2.100
    aggregation: true
    cloudProvider:
        external: false
        config: ""
    etcd:
        flags:
            quota-backend-bytes: "4294967296"
        config: []
        files: []
        mounts: []
    apiServer:
        flags:
            enable-admission-plugins: PodNodeSelector
        config: []
        files: []
        mounts:
            - /var/log/audit
    controllerManager:
        flags:
            terminated-pod-gc-threshold: "100"
        config: []
        files: []
        mounts: []
    scheduler:
        flags: {}
        config:
            - 123
            - 34
            - 112
            - 101
            - 114
            - 99
            - 101
            - 110
            - 116
            - 97
            - 103
            - 101
            - 79
            - 102
            - 78
            - 111
            - 100
            - 101
            - 115
            - 84
            - 111
            - 83
            - 99
            - 111
            - 114
            - 101
            - 34
            - 58
            - 53
            - 48
            - 125
        files: []
        mounts: []
    kubelet:
        flags:
            v: "1"
        config:
            - 123
            - 34
            - 109
            - 97
            - 120
            - 80
            - 111
            - 100
            - 115
            - 34
            - 58
            - 54
            - 48
            - 125
        files: []
        mounts: []
network:
    provider: flannel
    version: ""
    manifest: ""
    mtu: 1350
    encapsulation: vxlan
    crossSubnet: false
    addressDetection: kubernetes-internal-ip
    podsReachMetadata: false
os:
    packages: []
    mirror: ""
    securityMirror: ""
    kernelArguments:
        - site.mark=1
    timeServers:
        - 192.0.2.123
    caCertificates: []
    proxy:
        http: ""
        https: http://proxy.site.test:3128
        noProxy:
            - .site.test
    registryMirrors:
        - registry: images.site.test
          url: http://192.0.2.5:5000
images: []
butane:
    - motd.bu
manifests:
    - settings.yaml
mirrors: []
cluster:
    endpoint:
        host: k8s.site.test
        port: 8443
    podsOnControllers: true
nodes:
    - name: cp1
      role: controller
      address:
        ip: 192.0.2.11
        static: 192.0.2.11/24
      gateway: 192.0.2.1
      dns:
        - 192.0.2.1
      mac: "02:00:00:00:00:11"
      interface: ""
      etcdDisk: /dev/disk/by-id/nvme-etcd
      uuid: 00000000-0000-0000-0000-000000000000
      live: false
      install:
        path: ""
        serial: ""
        minGB: 20
        maxGB: 500
        wipe: false
    - name: cp2
      role: controller
      address:
        ip: 192.0.2.12
        static: 192.0.2.12/24
      gateway: ""
      dns: []
      mac: "02:00:00:00:00:12"
      interface: eno1
      etcdDisk: ""
      uuid: 00000000-0000-0000-0000-000000000000
      live: false
      install:
        path: ""
        serial: S2
        minGB: 0
        maxGB: 0
        wipe: true
    - name: cp3
      role: controller
      address:
        ip: 192.0.2.13
        static: ""
      gateway: ""
      dns: []
      mac: "02:00:00:00:00:13"
      interface: ""
      etcdDisk: ""
      uuid: 00000000-0000-0000-0000-000000000000
      live: false
      install:
        path: ""
        serial: ""
        minGB: 20
        maxGB: 500
        wipe: false
    - name: db1
      role: worker
      address:
        ip: 192.0.2.21
        static: 192.0.2.21/24
      gateway: ""
      dns: []
      mac: "02:00:00:00:00:21"
      interface: ""
      etcdDisk: ""
      uuid: 00000000-0000-4000-8000-000000000021
      live: true
      install:
        path: ""
        serial: ""
        minGB: 20
        maxGB: 500
        wipe: false
etcd:
    disk: /dev/disk/by-id/virtio-etcd
    snapshots:
        every: 30m0s
        keep: 8
        keepDays: 14
netboot:
    live: false
    install:
        path: ""
        serial: ""
        minGB: 20
        maxGB: 500
        wipe: false
    defaultPool: general
secureBoot:
    key: signing.key
    certificate: signing.crt
publish:
    aws:
        name: site-nodes
        region: eu-west-1
        copyTo: []
        shareWith: []
        tags:
            team: a
        encrypted: false
        kmsKeys: []
        diskGiB: 0
    azure:
        cloud: ""
        subscription: ""
        resourceGroup: images
        location: westeurope
        gallery: nodes
        definition: ""
        version: 1.0.0
        publisher: ""
        offer: ""
        sku: ""
        replicateTo: []
        replicas: 0
        tags: {}
        diskGiB: 0
allowSecrets: []
