# What scripts/stand-ins puts in place of the public images. Each starts as its original does.

FROM weir-stand-in/tools AS redis
WORKDIR /data
CMD ["redis-server"]

# Any web server on port 80.
FROM weir-stand-in/tools AS app
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]

FROM weir-stand-in/tools AS prometheus
WORKDIR /tmp
USER nobody
ENTRYPOINT ["prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/tmp/data"]
