package userconfig

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"imgbuild/internal/config/textfile"
	"imgbuild/internal/config/yamlfile"
)

// ReadCertificates returns a PEM or DER file's certificates as PEM, and refuses anything else in it.
func ReadCertificates(file string) (bundle []byte, err error) {
	data, err := yamlfile.ReadExact(file)
	if err != nil {
		return nil, err
	}
	if _, err := x509.ParseCertificate(data); err == nil {
		data = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: data})
	}
	for block, rest := pem.Decode(textfile.Normalize(data)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("%s holds a %s that is no certificate; give certificates only", file, block.Type)
		}
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
	}
	if bundle == nil {
		return nil, fmt.Errorf("%s holds no certificate", file)
	}
	return bundle, nil
}
