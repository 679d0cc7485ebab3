[ -r /var/lib/imgbuild/pki/admin/kubeconfig ] && export KUBECONFIG=/var/lib/imgbuild/pki/admin/kubeconfig
