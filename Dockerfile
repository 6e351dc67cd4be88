# Untested: this image has not been built or run. See docs/install.md.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /surety ./cmd/surety

# It has CA certificates, time zones and a user that is not root.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /surety /usr/local/bin/surety
COPY LICENSE /usr/share/doc/surety/LICENSE
ENTRYPOINT ["surety"]
CMD ["run"]
