# The image has the command, the libraries that it links, libcurl, time zones and root certificates.
#     buildah build -t penstock .
ARG BASE=debian:12
FROM ${BASE} AS build
COPY . /source
WORKDIR /source
RUN tools/need build certificates \
    && cmake -S . -B /build --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    && cmake --build /build -j "$(nproc)" --target penstock-command \
    && tools/assemble-image /build/penstock /image \
    && mkdir /state

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib/penstock
ENV STATE_DIRECTORY=/var/lib/penstock
USER 65532:65532
EXPOSE 4290 4291 4292 4293
ENTRYPOINT ["/usr/bin/penstock"]
CMD ["serve", "/etc/penstock/rules.yaml", "--listen", ":4290"]
