# Prometheus alert rules for launcherd, with the job names of prometheus.yml.
groups:
  - name: launcherd
    rules:
      - alert: LauncherdDown
        expr: up{job="launcherd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "launcherd at {{ $labels.instance }} cannot be scraped"
          mend: Run `systemctl status launcherd` there. If it runs, Prometheus's page of targets has the error; a 401 or 403 needs a key with no list of models.

      - alert: LauncherdConfigurationRejected
        expr: launcherd_config_rejected == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves its last good configuration, and not its files"
          mend: Read the cause in `launcherctl status`, mend the files, and run `launcherctl apply`.

      - alert: LauncherdWorkerNotScraped
        expr: launcherd_worker_ready == 1 unless on (instance, worker) up{job="launcherd-workers"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} at {{ $labels.instance }} serves, and its metrics do not reach Prometheus"
          mend: Fetch /metrics/targets from Prometheus's host. Set `metrics.host` if it says so, or open the ports that it lists. Both jobs must spell the gateway's address alike.

  - name: launcherd-models
    rules:
      - alert: LauncherdModelDown
        expr: launcherd_replicas_ready == 0 and launcherd_replicas_wanted > 0
        for: 10m # a large model takes minutes to load
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} at {{ $labels.instance }} has no ready {{ with $labels.role }}{{ . }} {{ end }}worker"
          mend: Read the cause in `launcherctl status`, and the engine's output in `launcherctl logs`. After mending it, run `launcherctl apply` or `launcherctl start`.

      - alert: LauncherdModelDegraded
        expr: (launcherd_replicas_ready > 0) < launcherd_replicas_wanted
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} at {{ $labels.instance }} has fewer ready workers than it should"
          mend: See in `launcherctl status` what the others wait for. If that is room, free a device or lower `replicas`.

      - alert: LauncherdWorkerKeepsRestarting
        expr: round(increase(launcherd_worker_restarts_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} at {{ $labels.instance }} has failed {{ $value }} times in half an hour"
          mend: Read each failure's cause, and the requests that were in flight, in `launcherctl events`. If they follow one GPU, cordon it.

      - alert: LauncherdRequestsFail
        expr: |
          sum by (instance, model) (rate(launcherd_requests_total{code=~"5.."}[5m]))
            / sum by (instance, model) (rate(launcherd_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} at {{ $labels.instance }} get a 5xx"
          mend: A 503 means that no worker is ready, so see `launcherctl status`. For the others, see `launcherctl events` and `launcherctl logs`.

      - alert: LauncherdOverloaded
        expr: |
          sum by (instance, model) (rate(launcherd_rejections_total{reason=~"queue_full|wait_expired|wait_budget|shed|worker_overloaded"}[5m]))
            / sum by (instance, model) (rate(launcherd_requests_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} at {{ $labels.instance }} are turned away"
          mend: Raise `replicas`, or see what `launcherctl tune advise` suggests. If one key floods it, give that a lower `priority` or a `max_concurrency`.

      - alert: LauncherdWindowHasNoSignal
        expr: launcherd_signal_fresh == 0 and launcherd_in_flight_requests > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The engines of {{ $labels.model }} at {{ $labels.instance }} give no metrics, so admission cannot see overload"
          mend: Remove `--disable-log-stats` from the model's `args`. If it is not there, see whether the engines lack CPU.

      - alert: LauncherdCacheTooSmall
        expr: sum by (instance, worker) (rate(vllm:num_preemptions_total{job="launcherd-workers"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} at {{ $labels.instance }} keeps running out of KV cache, and computes requests again"
          mend: Raise the model's `memory` or `tensor_parallel`, or lower `--max-num-seqs`.

      - alert: LauncherdPluginIsBypassed
        expr: rate(launcherd_plugin_fallbacks_total[5m]) / rate(launcherd_plugin_calls_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The plugin {{ $labels.plugin }} at {{ $labels.instance }} fails to route {{ $value | humanizePercentage }} of its requests"
          mend: Read the cause in `launcherctl events`. If the plugin is only slow, raise its `deadline`.

  - name: launcherd-devices
    rules:
      - alert: LauncherdGPUQuarantined
        expr: launcherd_device_held{hold="quarantine"} == 1
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.device }} at {{ $labels.instance }} is quarantined"
          mend: Read the fault and its remedy in `launcherctl devices`. After a reset, run `launcherctl uncordon {{ $labels.device }}`.

      - alert: LauncherdGPUWarning
        expr: launcherd_gpu_warnings > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} at {{ $labels.instance }} has memory errors or a fault in its fabric"
          mend: Read the warning in `launcherctl devices`. For memory errors, run `launcherctl cordon {{ $labels.device }}`, reset the GPU and uncordon it.

      - alert: LauncherdGPUThrottled
        expr: max by (instance, device) (avg_over_time(launcherd_gpu_throttled{reason!="power_cap"}[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} at {{ $labels.instance }} is slowed by heat or by its power supply"
          mend: Check its airflow and power cables. It slows every GPU of its worker, so meanwhile run `launcherctl cordon {{ $labels.device }}`.

      - alert: LauncherdDevicesUnwatched
        expr: launcherd_inventory_stale == 1 or launcherd_gpu_xid_watcher_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The devices at {{ $labels.instance }} cannot be read, so their faults go unseen"
          mend: Read the driver's error in `launcherctl events`, and try `nvidia-smi`. After an upgrade of the driver, reboot the node.
