import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands in for MSK: it takes a token that is a URL signed by one made-up key for one region. */
public class SignedUrlValidator implements AuthenticateCallbackHandler {
    private static final String SIGNED =
        "https://kafka\\.eu-west-1\\.amazonaws\\.com/\\?Action=kafka-cluster%3AConnect"
            + "&.*X-Amz-Credential=MADEUPKEY%2F.*X-Amz-Signature=[0-9a-f]{64}.*";

    private record Token(
        String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback asked) {
                byte[] url = Base64.getUrlDecoder().decode(asked.tokenValue());
                long now = System.currentTimeMillis();
                if (new String(url, StandardCharsets.UTF_8).matches(SIGNED)) {
                    asked.token(new Token(asked.tokenValue(), Set.of(), now + 900_000, "ann", now));
                } else {
                    asked.error("invalid_token", null, null);
                }
            }
        }
    }

    @Override
    public void configure(Map<String, ?> settings, String name, List<AppConfigurationEntry> jaas) {}

    @Override
    public void close() {}
}
