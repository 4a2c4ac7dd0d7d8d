#!/usr/bin/env bash
# Writes an authority, certificates and passwords for a new cluster into a new folder, for `kubectl apply -k`.
set -euo pipefail

engine=${3:-opensearch}
if [[ $# != [23] || ! $engine =~ ^(open|elastic)search$ || ! $1 =~ ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$ ]]; then
  echo "Usage: $0 NAMESPACE FOLDER [elasticsearch], where NAMESPACE has only lower-case letters, digits and hyphens" >&2
  exit 2
fi
if [[ -e $2 ]]; then
  echo "$2 exists, and a cluster may depend on its keys; name a new folder." >&2
  exit 2
fi
namespace=$1
if [[ $engine == opensearch ]]; then
  service=opensearch-cluster-master headless=opensearch-cluster-master-headless
else
  service=search-es-http headless=search-es-data
fi
umask 077
mkdir -p -- "$2"
cd -- "$2"
echo '*' >.gitignore

# sign NAME DAYS EXTENSIONS SIGNER...
sign() {
  openssl genpkey -quiet -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out "$1.key"
  openssl req -new -key "$1.key" -subj "/CN=$1" |
    openssl x509 -req -days "$2" -set_serial "0x$(openssl rand -hex 16)" -out "$1.crt" \
      -extfile <(printf 'subjectKeyIdentifier=hash\n%b\n' "$3") "${@:4}"
}

# issue NAME HOSTS
issue() {
  local use='authorityKeyIdentifier=keyid\nextendedKeyUsage=serverAuth,clientAuth'
  sign "$1" 365 "$use\nsubjectAltName=DNS:localhost,IP:127.0.0.1,$2" -CA ca.crt -CAkey ca.key
}

sign ca 3650 'basicConstraints=critical,CA:true\nkeyUsage=critical,keyCertSign' -signkey ca.key
issue "$engine" "DNS:$service.$namespace.svc"
issue shardflight "DNS:shardflight.$namespace.svc,DNS:*.$namespace.pod,DNS:*.$headless.$namespace.svc"
for name in secret server-password admin-password; do
  printf %s "$(openssl rand -hex 32)" >"$name"
done

cat >kustomization.yaml <<END
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: "$namespace"
generatorOptions: {disableNameSuffixHash: true}
secretGenerator:
  - name: shardflight
    files: [secret, password=server-password, cluster-ca.crt=ca.crt]
  - name: shardflight-tls
    files: [tls.crt=shardflight.crt, tls.key=shardflight.key, ca.crt]
  - name: $engine-tls
    files: [tls.crt=$engine.crt, tls.key=$engine.key, ca.crt]
END
if [[ $engine == opensearch ]]; then
  cat >>kustomization.yaml <<END
  - name: opensearch-environment
    files: [ADMIN_PASSWORD=admin-password, SERVER_PASSWORD=server-password]
    literals: [DISABLE_INSTALL_DEMO_CONFIG=true]
END
else
  rm admin-password
  cat >>kustomization.yaml <<END
  - name: shardflight-user
    type: kubernetes.io/basic-auth
    files: [password=server-password]
    literals: [username=shardflight, roles=shardflight_server]
END
fi
