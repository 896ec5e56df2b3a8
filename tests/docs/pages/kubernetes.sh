unavailable skopeo 'a registry of your own'
run 'skopeo copy'
HOME=$PWD
unavailable kubectl 'a cluster'
run 'kubectl apply'
