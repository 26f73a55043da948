# A gex job of 4 ranks as an Indexed Job. This manifest has not been run on a cluster.
#
#   kubectl create secret generic hello --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f job.yaml
#
# Rank 0 is the pod hello-0, and the headless Service gives it a name in DNS.
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: hello
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  completionMode: Indexed # JOB_COMPLETION_INDEX is the rank
  completions: 4 # keep completions, parallelism and GEX_SIZE equal
  parallelism: 4
  backoffLimit: 0 # a restarted rank cannot join a running job
  template:
    metadata:
      labels:
        app: hello
    spec:
      subdomain: hello
      restartPolicy: Never
      containers:
        - name: rank
          image: example.com/your/hello:latest # your program
          env:
            - {name: GEX_SIZE, value: "4"}
            - {name: GEX_ADDR, value: "hello-0.hello:7000"}
            - {name: GEX_SECRET_FILE, value: /etc/gex/secret}
          volumeMounts:
            - {name: secret, mountPath: /etc/gex, readOnly: true}
      volumes:
        - name: secret
          secret:
            secretName: hello
