# For `promtool test rules`. Each case has one node that should fire, "bad", and others that come close.
rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - name: the daemon
    interval: 1m
    input_series:
      - {series: 'up{job="launcherd", instance="bad"}', values: 1 0x30}
      - {series: 'up{job="launcherd", instance="restarted"}', values: 1x18 0 0 1}
      - {series: 'up{job="launcherd-workers", instance="good", worker="m/0"}', values: 0x30}
      - {series: 'launcherd_config_rejected{instance="bad"}', values: 1x30}
      - {series: 'launcherd_config_rejected{instance="just now"}', values: 0x10 1x20}
      - {series: 'launcherd_config_rejected{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, instance, model, role, worker, device) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LauncherdDown", instance="bad"}', value: 1}
          - {labels: '{alertname="LauncherdConfigurationRejected", instance="bad"}', value: 1}

  - name: scrapes of workers
    interval: 1m
    input_series:
      - {series: 'launcherd_worker_ready{instance="bad", worker="undiscovered/0"}', values: 1x10}
      - {series: 'launcherd_worker_ready{instance="bad", worker="firewalled/0"}', values: 1x10}
      - {series: 'up{job="launcherd-workers", instance="bad", worker="firewalled/0"}', values: 0x10}
      - {series: 'launcherd_worker_ready{instance="good", worker="firewalled/0"}', values: 1x10}
      - {series: 'up{job="launcherd-workers", instance="good", worker="firewalled/0"}', values: 1x10}
      - {series: 'launcherd_worker_ready{instance="good", worker="loading/0"}', values: 0x10}
      - {series: 'up{job="launcherd-workers", instance="good", worker="loading/0"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="LauncherdWorkerNotScraped", instance="bad", worker="undiscovered/0"}', value: 1}
          - {labels: '{alertname="LauncherdWorkerNotScraped", instance="bad", worker="firewalled/0"}', value: 1}

  - name: replicas
    interval: 1m
    input_series:
      - {series: 'launcherd_replicas_wanted{instance="bad", model="m", role="prefill"}', values: 1x40}
      - {series: 'launcherd_replicas_ready{instance="bad", model="m", role="prefill"}', values: 0x40}
      - {series: 'launcherd_replicas_wanted{instance="bad", model="m", role="decode"}', values: 2x40}
      - {series: 'launcherd_replicas_ready{instance="bad", model="m", role="decode"}', values: 1x40}
      - {series: 'launcherd_replicas_wanted{instance="good", model="whole"}', values: 2x40}
      - {series: 'launcherd_replicas_ready{instance="good", model="whole"}', values: 2x40}
      - {series: 'launcherd_replicas_wanted{instance="good", model="unloaded"}', values: 0x40}
      - {series: 'launcherd_replicas_ready{instance="good", model="unloaded"}', values: 0x40}
      - {series: 'launcherd_replicas_wanted{instance="good", model="loading"}', values: 0x33 2x6}
      - {series: 'launcherd_replicas_ready{instance="good", model="loading"}', values: 0x40}
      - {series: 'launcherd_worker_restarts_total{instance="bad", worker="m/0"}', values: 0x20 1x4 2x4 3x10}
      - {series: 'launcherd_worker_restarts_total{instance="good", worker="twice/0"}', values: 0x20 1x4 2x15}
      - {series: 'launcherd_worker_restarts_total{instance="good", worker="long-ago/0"}', values: 0 9x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="LauncherdModelDown", instance="bad", model="m", role="prefill"}', value: 1}
          - {labels: '{alertname="LauncherdModelDegraded", instance="bad", model="m", role="decode"}', value: 1}
          - {labels: '{alertname="LauncherdWorkerKeepsRestarting", instance="bad", worker="m/0"}', value: 1}
    alert_rule_test:
      - alertname: LauncherdModelDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, model: m, role: prefill}
            exp_annotations:
              summary: m at bad has no ready prefill worker
              mend: Read the cause in `launcherctl status`, and the engine's output in `launcherctl logs`. After mending it, run `launcherctl apply` or `launcherctl start`.

  - name: requests
    interval: 1m
    input_series:
      - {series: 'launcherd_requests_total{instance="bad", model="m", code="200"}', values: 0+80x30}
      - {series: 'launcherd_requests_total{instance="bad", model="m", code="503"}', values: 0+10x30}
      - {series: 'launcherd_requests_total{instance="bad", model="m", code="429"}', values: 0+10x30}
      - {series: 'launcherd_rejections_total{instance="bad", model="m", reason="queue_full"}', values: 0+10x30}
      - {series: 'launcherd_requests_total{instance="good", model="m", code="200"}', values: 0+50x30}
      - {series: 'launcherd_requests_total{instance="good", model="m", code="500"}', values: 0+2x30}
      - {series: 'launcherd_requests_total{instance="good", model="m", code="429"}', values: 0+48x30}
      - {series: 'launcherd_rejections_total{instance="good", model="m", reason="key_busy"}', values: 0+46x30}
      - {series: 'launcherd_rejections_total{instance="good", model="m", reason="shed"}', values: 0+2x30}
      - {series: 'launcherd_requests_total{instance="idle", model="m", code="500"}', values: 7x30}
      - {series: 'launcherd_plugin_calls_total{instance="bad", plugin="p"}', values: 0+100x30}
      - {series: 'launcherd_plugin_fallbacks_total{instance="bad", plugin="p"}', values: 0+20x30}
      - {series: 'launcherd_plugin_calls_total{instance="good", plugin="p"}', values: 0+100x30}
      - {series: 'launcherd_plugin_fallbacks_total{instance="good", plugin="p"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LauncherdRequestsFail", instance="bad", model="m"}', value: 1}
          - {labels: '{alertname="LauncherdOverloaded", instance="bad", model="m"}', value: 1}
          - {labels: '{alertname="LauncherdPluginIsBypassed", instance="bad"}', value: 1}

  - name: engines
    interval: 1m
    input_series:
      - {series: 'launcherd_signal_fresh{instance="bad", model="m"}', values: 0x30}
      - {series: 'launcherd_in_flight_requests{instance="bad", model="m"}', values: 9x30}
      - {series: 'launcherd_signal_fresh{instance="idle", model="m"}', values: 0x30}
      - {series: 'launcherd_in_flight_requests{instance="idle", model="m"}', values: 0x30}
      - {series: 'launcherd_signal_fresh{instance="good", model="m"}', values: 1x30}
      - {series: 'launcherd_in_flight_requests{instance="good", model="m"}', values: 9x30}
      - {series: 'vllm:num_preemptions_total{job="launcherd-workers", instance="bad", worker="m/0"}', values: 0+30x30}
      - {series: 'vllm:num_preemptions_total{job="launcherd-workers", instance="good", worker="m/0"}', values: 0+2x30}
      - {series: 'vllm:num_preemptions_total{job="another", instance="good"}', values: 0+30x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LauncherdWindowHasNoSignal", instance="bad", model="m"}', value: 1}
          - {labels: '{alertname="LauncherdCacheTooSmall", instance="bad", worker="m/0"}', value: 1}

  - name: devices
    interval: 1m
    input_series:
      - {series: 'launcherd_device_held{instance="bad", device="0", hold="quarantine"}', values: 0x19 1}
      - {series: 'launcherd_device_held{instance="good", device="0", hold="quarantine"}', values: 0x20}
      - {series: 'launcherd_device_held{instance="good", device="0", hold="lease"}', values: 1x20}
      - {series: 'launcherd_gpu_warnings{instance="bad", device="1"}', values: 1x20}
      - {series: 'launcherd_gpu_warnings{instance="good", device="1"}', values: 0x20}
      - {series: 'launcherd_gpu_throttled{instance="bad", device="2", reason="thermal"}', values: 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1}
      - {series: 'launcherd_gpu_throttled{instance="good", device="2", reason="thermal"}', values: 0x17 1x2}
      - {series: 'launcherd_gpu_throttled{instance="good", device="2", reason="power_cap"}', values: 1x20}
      - {series: 'launcherd_inventory_stale{instance="bad"}', values: 1x20}
      - {series: 'launcherd_inventory_stale{instance="bad too"}', values: 0x20}
      - {series: 'launcherd_gpu_xid_watcher_failing{instance="bad too"}', values: 1x20}
      - {series: 'launcherd_inventory_stale{instance="good"}', values: 0x18 1 1}
      - {series: 'launcherd_gpu_xid_watcher_failing{instance="good"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LauncherdGPUQuarantined", instance="bad", device="0"}', value: 1}
          - {labels: '{alertname="LauncherdGPUWarning", instance="bad", device="1"}', value: 1}
          - {labels: '{alertname="LauncherdGPUThrottled", instance="bad", device="2"}', value: 1}
          - {labels: '{alertname="LauncherdDevicesUnwatched", instance="bad"}', value: 1}
          - {labels: '{alertname="LauncherdDevicesUnwatched", instance="bad too"}', value: 1}
