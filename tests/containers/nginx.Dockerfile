# Debian's nginx cannot follow a name's addresses, so this stand-in has conda-forge's. The context is its prefix.

FROM weir-stand-in/tools
COPY . /opt/nginx
RUN for kind in client_body proxy fastcgi uwsgi scgi; do paths="$paths ${kind}_temp_path /tmp/$kind;"; done \
    && echo "daemon off; user www-data; pid /tmp/pid; events {} http { access_log off; $paths include conf.d/*.conf; }" \
        >/etc/nginx/nginx.conf
STOPSIGNAL SIGQUIT
CMD ["/opt/nginx/sbin/nginx", "-e", "stderr", "-c", "/etc/nginx/nginx.conf"]
