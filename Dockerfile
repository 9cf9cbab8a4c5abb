# An image of `ortlane serve`, for the CPU. It serves the repository that is mounted at /models:
#
#   docker build -t ortlane .
#   docker run -e ORTLANE_API_KEY -p 8000:8000 -p 8001:8001 -v "$PWD/models:/models:ro" ortlane
#
# Arguments after the image's name take the place of /models. Without a key, one of them must be --no-key.

FROM golang:1.26-trixie AS build
# `ortlane fetch` tries pip first, which follows a mirror's settings.
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -o /usr/local/bin/ortlane ./cmd/ortlane
RUN ortlane fetch /opt/ortlane

# ONNX Runtime needs glibc and libstdc++, which this image has. Hugging Face needs the certificates.
FROM debian:trixie-slim
RUN useradd --uid 10001 --create-home ortlane && mkdir /models
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/ortlane /opt/ortlane
COPY --from=build /usr/local/bin/ortlane /usr/local/bin/
ENV ORTLANE_CACHE=/opt/ortlane
# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8000 8001
ENTRYPOINT ["ortlane", "serve", "--http", ":8000", "--grpc", ":8001"]
CMD ["/models"]
