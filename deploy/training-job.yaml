# Trains on two nodes, with two ranks each, against the release "probe" with `replicas: 2`, in the
# namespace "probe". For your own job, use your own image, with probe's wheel installed, and script.
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  config.json: |
    {"task": "tensor", "level": "L1", "spool_path": "/spool",
     "tensor": {"online_run_ut": true, "host": "probe-{}.probe-headless.probe.svc", "replicas": 2,
                "port": 59208, "tls_path": "/etc/probe/tls"}}
  train.py: |
    import os

    import torch
    from probe import PrecisionDebugger

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters())
    debugger = PrecisionDebugger("/etc/train/config.json")
    for step in range(int(os.environ["STEPS"])):
        with debugger.capture(model):
            batch = torch.randn(32, 64)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()
    torch.distributed.destroy_process_group()
---
# Lets the nodes find the first of them, as train-0.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # At its end a rank waits for the server, until that has been silent for a minute.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: probe:0.1.0
          command: [torchrun]
          args:
            - --nnodes=2
            - --nproc-per-node=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - /etc/train/train.py
          env:
            - {name: PROBE_RUN, value: first-try}
            - {name: STEPS, value: "3"}
            - {name: USER, value: trainer}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: train, mountPath: /etc/train, readOnly: true}
            - {name: tls, mountPath: /etc/probe/tls, readOnly: true}
            - {name: spool, mountPath: /spool}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: train, configMap: {name: train}}
        # This certificate can only upload. Do not give a training job probe-operator-tls.
        - {name: tls, secret: {secretName: probe-client-tls, defaultMode: 0440}}
        # It goes with the pod. With a claim here, `probe upload` can send what a dead job left.
        - {name: spool, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
