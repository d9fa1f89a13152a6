<?php
// A callback. Start the node with callback_hosts allowing 127.0.0.1, run
//   WSDL_URL='http://127.0.0.1:8180/soap?wsdl=receiver' php -S 127.0.0.1:8000 receiver.php
// and subscribe with the callbackUrl http://127.0.0.1:8000/.

function receiveNotifications($page)
{
    $output = fopen('php://stdout', 'w');
    foreach ($page->gap ?? [] as $gap) {
        fwrite($output, "missed: $gap->reason\n");
    }
    foreach ($page->notification ?? [] as $one) {
        fwrite($output, "$one->event " . ($one->text ?? $one->json ?? '') . "\n");
    }
    return [];
}

$server = new SoapServer(getenv('WSDL_URL'), [
    'features' => SOAP_SINGLE_ELEMENT_ARRAYS,
    'cache_wsdl' => WSDL_CACHE_MEMORY,
]);
$server->addFunction('receiveNotifications');
$server->handle();
