# Add these jobs to a Prometheus in the cluster. They assume the namespace walsoak.
scrape_configs:
  # The alerts and the dashboard of all publishers expect this job's targets to answer always.
  - job_name: walsoak
    scrape_interval: 15s
    static_configs:
      - targets: ["walsoak-db1.walsoak.svc:9932"]
        labels:
          instance: db1

  # A soak's pods end, so they have a job of their own.
  - job_name: walsoak-soak
    scrape_interval: 15s
    dns_sd_configs:
      - names: [walsoak-soak.walsoak.svc.cluster.local]
        type: A
        port: 9932
