echo 'a picture' >photo.jpg
save 'import hushfire_store' thumbnail.py
echo 'shrink = lambda picture: picture[2:]' >>thumbnail.py
run 'hushfire store put'
[ "$(cat small.jpg)" = picture ]
